package tidb

import (
	"reflect"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// The cache holds trimmed clusters and a plan reads whole ones, so both must give the same volumes.
func FuzzTrim(f *testing.F) {
	f.Add([]byte(everyMember))
	f.Fuzz(func(t *testing.T, text []byte) {
		object := &unstructured.Unstructured{}
		if yaml.Unmarshal(text, &object.Object) != nil || object.Object == nil {
			return
		}
		whole, err := Decode(object)
		if err != nil {
			return
		}
		cached, err := Decode(Trim(object))
		if err != nil {
			t.Fatal(err)
		}
		for _, member := range Members() {
			if a, b := sizes(whole, member), sizes(cached, member); !reflect.DeepEqual(a, b) {
				t.Fatalf("%s has %v whole and %v trimmed", member, a, b)
			}
		}
	})
}

func sizes(cluster *Cluster, member string) map[string]int64 {
	bytes := map[string]int64{}
	for _, volume := range cluster.Volumes(member) {
		bytes[volume.Name] = volume.Size.Value()
	}
	return bytes
}
