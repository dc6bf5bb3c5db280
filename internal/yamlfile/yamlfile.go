// Package yamlfile is the one reader of the YAML and JSON that users write: manifests, the config
// file and themes. It takes them as editors save them, and its errors give the line and the field.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/ballast-ops/ballast/internal/state"
)

// The limits on one file. Aliases count for what they expand to.
const (
	maxBytes = 1 << 20
	maxDepth = 64
	maxNodes = 200_000
	// maxText is for all keys and values together.
	maxText = 2 * maxBytes
)

// ReadAll reads at most maxBytes.
func ReadAll(from io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(from, maxBytes+1))
	if err == nil && len(text) > maxBytes {
		return nil, errors.New("it is larger than the limit of 1 MiB; split it")
	}
	return text, err
}

// Read reads a file of at most maxBytes.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer func() { _ = file.Close() }()
	return ReadAll(file)
}

// ReadOne reads a file of one document. It gives nil for an empty file.
func ReadOne(path string) (*yaml.Node, error) {
	text, err := Read(path)
	if err != nil {
		return nil, err
	}
	documents, err := Documents(text)
	switch {
	case err != nil || len(documents) == 0:
		return nil, err
	case len(documents) > 1:
		return nil, fmt.Errorf("line %d: a second document begins; keep all keys in one", documents[1].Line)
	}
	return documents[0], nil
}

// Documents parses text, leaves out empty documents, and resolves aliases and merge keys.
func Documents(text []byte) ([]*yaml.Node, error) {
	// Files that were joined with cat have a byte order mark at each seam.
	text = bytes.ReplaceAll(text, []byte("\n\ufeff"), []byte("\n"))
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	var documents []*yaml.Node
	left := budget{nodes: maxNodes, text: maxText}
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, fmt.Errorf("not valid YAML or JSON: %s; fix that line or the one before it (indent with spaces, save as UTF-8)", state.HideSecrets(strings.TrimPrefix(err.Error(), "yaml: ")))
		}
		root, err := expand(document.Content[0], 0, &left)
		if err != nil {
			return nil, err
		}
		if root.Tag != "!!null" {
			documents = append(documents, root)
		}
	}
}

// Field gives the value of a mapping's key, or nil.
func Field(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; mapping != nil && mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return nil
}

// Text gives the scalar at a key, or "".
func Text(mapping *yaml.Node, key string) string {
	if value := Field(mapping, key); value != nil && value.Tag != "!!null" {
		return value.Value
	}
	return ""
}

// FieldError places an error in a document.
type FieldError struct {
	Line int
	Path string
	Err  error
}

func (e *FieldError) Error() string {
	if e.Line == 0 {
		return fmt.Sprintf("%s: %v", e.Path, e.Err)
	}
	return fmt.Sprintf("line %d: %s: %v", e.Line, e.Path, e.Err)
}

func (e *FieldError) Unwrap() error { return e.Err }

// Unplaced forgets the line numbers of a document that no person wrote.
func Unplaced(node *yaml.Node) *yaml.Node {
	node.Line = 0
	for _, child := range node.Content {
		Unplaced(child)
	}
	return node
}

// Within puts an error below a field, and on that line unless it has one already.
func Within(step string, line int, err error) error {
	var inner *FieldError
	if !errors.As(err, &inner) {
		return &FieldError{line, step, err}
	}
	if !strings.HasPrefix(inner.Path, "[") {
		step += "."
	}
	return &FieldError{inner.Line, step + inner.Path, inner.Err}
}

// Each visits the keys of a mapping, which may be nil or null, and places any error.
func Each(mapping *yaml.Node, visit func(key string, value *yaml.Node) error) error {
	if mapping == nil || mapping.Tag == "!!null" {
		return nil
	}
	if mapping.Kind != yaml.MappingNode {
		return errors.New("expected lines of key: value")
	}
	for i := 0; i < len(mapping.Content); i += 2 {
		key := mapping.Content[i]
		if err := visit(key.Value, mapping.Content[i+1]); err != nil {
			return Within(key.Value, key.Line, err)
		}
	}
	return nil
}

// Words reads one scalar or a list of them.
func Words(node *yaml.Node) ([]string, error) {
	if node.Tag == "!!null" {
		return nil, nil
	}
	items := node.Content
	if node.Kind != yaml.SequenceNode {
		items = []*yaml.Node{node}
	}
	words := make([]string, len(items))
	for i, item := range items {
		if item.Kind != yaml.ScalarNode {
			return nil, errors.New("expected a word or a list of words")
		}
		words[i] = item.Value
	}
	return words, nil
}
