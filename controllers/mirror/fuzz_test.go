package mirror

import (
	"bytes"
	"encoding/json"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func FuzzCopyOf(f *testing.F) {
	f.Add([]byte(`{"metadata":{"name":"a","resourceVersion":"7","annotations":{"b":"c"}},"spec":{"containers":[{"name":"d","args":["e"],"env":[{"name":"f","value":"g"}]}]}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		stored, err := CopyOf(pods, "Pod", text)
		if err != nil {
			return
		}
		if again, err := storable(pods, "Pod", stored.body); err != nil || len(again) > len(stored.body) {
			t.Fatalf("%s is stored again as %s, %v", stored.body, again, err)
		}
		var pod corev1.Pod
		_ = json.Unmarshal(stored.body, &pod) // A field of another type stays empty.
		for _, container := range pod.Spec.Containers {
			env, _ := json.Marshal(container.Env)
			if len(container.Args)+len(container.Command) > 0 || bytes.Contains(env, []byte(`"value":`)) {
				t.Fatalf("it keeps %s", stored.body)
			}
		}
	})
}
