package operator

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
)

func FuzzDecode(f *testing.F) {
	f.Add(`{"mode":"cluster","size":3,"global":{"image":"redis:7.0","resources":{"limits":{"cpu":"1"}}},"master":{"redisConfig":{"save":"60 1"}}}`)
	f.Add(`{"mode":"standalone","global":{"image":"opstree/redis"},"redisExporter":{"enabled":true,"image":"x"},"storage":{"volumeClaimTemplate":{"spec":{"resources":{"requests":{"storage":"1Gi"}}}}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		var spec map[string]any
		if json.Unmarshal([]byte(text), &spec) != nil {
			return
		}
		object := &unstructured.Unstructured{Object: map[string]any{"spec": spec}}
		object.SetName("carts")
		r, err := decode(object)
		if err != nil {
			return
		}
		for _, role := range r.roles() {
			if set := r.statefulSet(role, r.size(), false, ""); set.Spec.Template.Spec.Containers[0].Image == "" {
				t.Fatal("a server has no image")
			}
			if config := "\n" + string(r.config(role, "hush")); strings.Count(config, "\nrequirepass ") > 1 || strings.Contains(config, "\ninclude ") {
				t.Fatalf("the spec reaches a setting of ours: %s", config)
			}
		}
	})
}
