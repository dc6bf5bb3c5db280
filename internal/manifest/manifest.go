// Package manifest splits the files that `apply` is given into resources.
package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/yamlfile"
)

const maxDocuments = 200

// Document is one resource of a manifest. Its system reads Root with yamlfile.Decode.
type Document struct {
	APIVersion, Kind string
	// Name has its namespace filled in.
	Name state.Name
	Root *yaml.Node

	source string
	number int
}

// Wrap places an error in its file and document.
func (d Document) Wrap(err error) error {
	where := fmt.Sprintf("%s, document %d", d.source, d.number)
	if d.Kind != "" && d.Name.Name != "" {
		where += fmt.Sprintf(" (%s %s)", d.Kind, d.Name.Name)
	}
	return fmt.Errorf("%s: %w", where, err)
}

// Documents splits manifests into resources, opens Lists, and checks what all resources share.
func Documents(request state.ApplyRequest) ([]Document, error) {
	var documents []Document
	for _, file := range request.Manifests {
		roots, err := yamlfile.Documents(file.Text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file.Source, err)
		}
		for i, root := range flatten(roots) {
			document := Document{Root: root, source: file.Source, number: i + 1}
			if err := document.identify(request, documents); err != nil {
				return nil, document.Wrap(err)
			}
			documents = append(documents, document)
			if len(documents) > maxDocuments {
				return nil, fmt.Errorf("%s: more than %d resources at once; apply them in parts", file.Source, maxDocuments)
			}
		}
	}
	if len(documents) == 0 {
		return nil, errors.New("there is no resource in what -f names; check the path")
	}
	return documents, nil
}

func flatten(nodes []*yaml.Node) (flat []*yaml.Node) {
	for _, node := range nodes {
		if items := yamlfile.Field(node, "items"); items != nil && strings.HasSuffix(yamlfile.Text(node, "kind"), "List") {
			node = items
		}
		if node.Kind == yaml.SequenceNode {
			flat = append(flat, flatten(node.Content)...)
		} else {
			flat = append(flat, node)
		}
	}
	return flat
}

func (d *Document) identify(request state.ApplyRequest, earlier []Document) error {
	metadata := yamlfile.Field(d.Root, "metadata")
	d.APIVersion, d.Kind = yamlfile.Text(d.Root, "apiVersion"), yamlfile.Text(d.Root, "kind")
	d.Name.Namespace = cmp.Or(yamlfile.Text(metadata, "namespace"), request.Namespace)
	d.Name.Name = yamlfile.Text(metadata, "name")
	switch {
	case d.APIVersion == "" || d.Kind == "" || d.Name.Name == "":
		return fmt.Errorf("line %d: a resource needs apiVersion, kind and metadata.name", d.Root.Line)
	case len(validation.IsDNS1123Subdomain(d.Name.Name)) > 0 || len(validation.IsDNS1123Label(d.Name.Namespace)) > 0:
		return fmt.Errorf("metadata: %q is not a valid namespace and name; use lower-case letters, digits and -", d.Name)
	case request.NamespaceGiven && d.Name.Namespace != request.Namespace:
		return fmt.Errorf("metadata.namespace is %s but -n says %s; drop one of them", d.Name.Namespace, request.Namespace)
	}
	for _, other := range earlier {
		if other.Kind == d.Kind && other.Name == d.Name {
			return fmt.Errorf("it has the same name as document %d of %s; rename one", other.number, other.source)
		}
	}
	return nil
}
