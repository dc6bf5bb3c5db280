package redis

import (
	"math"
	"strings"
	"testing"

	"github.com/ballast-ops/ballast/internal/state"
)

func FuzzParseRedisAddress(f *testing.F) {
	for _, text := range []string{"redis://127.0.0.1", "rediss://ops:hush@[::1]:7000/0", "redis://:hu/sh@localhost:1", "redis://localhost:65536", "redis://::"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ref, err := parseAddress(text, new(state.RedisLogin))
		if err != nil {
			return
		}
		// The journal keeps this name, and a resume dials it.
		if again, err := parseAddress(ref.Name, new(state.RedisLogin)); err != nil || again != ref || strings.Contains(ref.Name, "@") {
			t.Fatalf("%q is stored as %q, which reads as %q, %v", text, ref.Name, again.Name, err)
		}
	})
}

func FuzzParseWeights(f *testing.F) {
	for _, text := range []string{"a=1,b=0.5 c=0", "a=NaN", "a=1e7", "=1", "a=1,a=2"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		weights, _ := parseWeights(text)
		for node, weight := range weights {
			if node == "" || math.IsNaN(weight) || math.IsInf(weight, 0) || weight < 0 {
				t.Fatalf("%q gives %v", text, weights)
			}
		}
	})
}
