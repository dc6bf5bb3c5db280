package volumes

import "testing"

func FuzzParseSummary(f *testing.F) {
	f.Add([]byte(`{"pods":[{"volume":[{"pvcRef":{"name":"a","namespace":"b"},"usedBytes":5,"availableBytes":3,"capacityBytes":9},{"usedBytes":1}]}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		claims, _ := parseSummary(text)
		for name, usage := range claims {
			if name.Name == "" || usage.total <= 0 {
				t.Fatalf("%q is at %+v", name, usage)
			}
		}
	})
}
