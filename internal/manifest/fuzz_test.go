package manifest

import (
	"testing"

	"github.com/ballast-ops/ballast/internal/state"
)

func FuzzDocuments(f *testing.F) {
	const one = "{apiVersion: v1, kind: A, metadata: {name: a, namespace: shop}}"
	for _, text := range []string{one, one + "\n---\n" + one, "{kind: List, items: [" + one + ", []]}"} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		documents, err := Documents(state.ApplyRequest{Namespace: "shop", NamespaceGiven: true, Manifests: []state.Manifest{{Text: text}}})
		if (err == nil) == (len(documents) == 0) {
			t.Fatalf("%d documents came with %v", len(documents), err)
		}
		for _, d := range documents {
			if _, err := state.ParseRef("pod/"+d.Name.Name, "", state.KindPod); err != nil || d.Name.Namespace != "shop" {
				t.Fatalf("%q was accepted under -n shop: %v", d.Name, err)
			}
		}
	})
}
