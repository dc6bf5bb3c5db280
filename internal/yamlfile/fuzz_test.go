package yamlfile

import (
	"testing"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
)

func FuzzDocuments(f *testing.F) {
	for _, text := range []string{
		"a: &x {b: 1}\nc: {<<: *x, b: 2}\n---\n[1, ~]", "&a [*a]", "\ufeff{\"kind\": \"Pod\"}", "{<<: [{a: 1}, {a: 2}]}",
		"metadata: {name: a, labels: {b: 1}}\nspec: {hostPID: 'true', containers: [{ports: [{containerPort: 80}], resources: {limits: {cpu: 1}}}]}",
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		documents, _ := Documents(text)
		for _, document := range documents {
			wantPlain(t, document)
			// A pod has a field of every kind that Decode knows.
			if err := Decode(document, new(corev1.Pod)); err != nil && err.Error() == "" {
				t.Error("an error has no words")
			}
		}
	})
}

// wantPlain fails on what readers do not expect: aliases, merges and repeated keys.
func wantPlain(t *testing.T, node *yaml.Node) {
	seen := map[string]bool{}
	for i, child := range node.Content {
		isKey := node.Kind == yaml.MappingNode && i%2 == 0
		if child.Kind == yaml.AliasNode || isKey && (seen[child.Value] || child.Tag == "!!merge") {
			t.Fatalf("line %d: %q is left", child.Line, child.Value)
		}
		seen[child.Value] = seen[child.Value] || isKey
		wantPlain(t, child)
	}
}
