package operator

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestAStoredResourceWithAHugeExponentIsRefused(t *testing.T) {
	for _, path := range []string{
		"storage.volumeClaimTemplate.spec.resources.requests.storage", "storage.volumeClaimTemplate.spec.resources.limits.storage",
		"storage.volumeClaimTemplate.status.capacity.storage", "global.resources.requests.cpu",
	} {
		object := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"mode": "cluster", "global": map[string]any{"image": "redis:7.0"}}}}
		object.SetName("r")
		if err := unstructured.SetNestedField(object.Object, "1e-999999999", strings.Split("spec."+path, ".")...); err != nil {
			t.Fatal(err)
		}
		if _, err := decode(object); !strings.Contains(fmt.Sprint(err), path) {
			t.Errorf("%s: got %v", path, err)
		}
	}
}
