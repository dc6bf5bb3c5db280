package sandboxtest

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/ballast-ops/ballast/internal/kube"
)

// InstallCRD applies the CRDs of a YAML file, plain or .gz, to the shared
// sandbox, and waits until they are established. They stay after the test.
func InstallCRD(t testing.TB, path string) {
	t.Helper()
	InstallCRDOn(t, Shared(t).RESTConfig(), path)
}

// InstallCRDOn is InstallCRD for any cluster.
func InstallCRDOn(t testing.TB, config *rest.Config, path string) {
	t.Helper()
	client, err := dynamic.NewForConfig(config)
	must(t, err)
	crds, err := readCRDs(path)
	must(t, err)
	for _, crd := range crds {
		unstructured.RemoveNestedField(crd.Object, "status")
		_, err := client.Resource(kube.CRDResource).Apply(t.Context(), crd.GetName(), crd, metav1.ApplyOptions{FieldManager: "sandboxtest", Force: true})
		must(t, err)
		Eventually(t, "CRD "+crd.GetName(), func() error {
			live, err := client.Resource(kube.CRDResource).Get(t.Context(), crd.GetName(), metav1.GetOptions{})
			if err != nil {
				return err
			}
			conditions, _, _ := unstructured.NestedSlice(live.Object, "status", "conditions")
			for _, item := range conditions {
				if condition, _ := item.(map[string]any); condition["type"] == "Established" && condition["status"] == "True" {
					return nil
				}
			}
			return fmt.Errorf("not established: %v", conditions)
		})
	}
}

func readCRDs(path string) ([]*unstructured.Unstructured, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	var text io.Reader = file
	if strings.HasSuffix(path, ".gz") {
		if text, err = gzip.NewReader(file); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	var crds []*unstructured.Unstructured
	for documents := yaml.NewYAMLOrJSONDecoder(text, 4096); ; {
		var document unstructured.Unstructured
		err := documents.Decode(&document.Object)
		switch {
		case errors.Is(err, io.EOF) && len(crds) == 0:
			return nil, fmt.Errorf("%s holds no CRD", path)
		case errors.Is(err, io.EOF):
			return crds, nil
		case err != nil:
			return nil, fmt.Errorf("%s: %w", path, err)
		case document.GetKind() == "CustomResourceDefinition":
			crds = append(crds, &document)
		}
	}
}
