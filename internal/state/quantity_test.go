package state

import (
	"strings"
	"testing"
)

func TestQuantitiesAreBounded(t *testing.T) {
	for text, want := range map[string]string{
		"10Gi": "10Gi", "100m": "100m", "1e9": "1e9", "1E018": "1E018", "1E": "1E", "2Ei": "2Ei", "ten": "not a quantity",
		"1e-999999999": "out of range", "1e999999999": "out of range", "1E+0000019": "out of range", "1e4294967297": "out of range",
		strings.Repeat("9", 1<<20): "out of range",
	} {
		quantity, err := ParseQuantity(text)
		got := quantity.String()
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(strings.ToLower(got), strings.ToLower(want)) || len(got) > 200 {
			t.Errorf("%.20s: got %.200s, want %s", text, got, want)
		}
	}
}
