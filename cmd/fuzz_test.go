package cmd

import (
	"strings"
	"testing"

	"github.com/ballast-ops/ballast/internal/state"
)

func FuzzParseRedisAddress(f *testing.F) {
	for _, text := range []string{"redis://127.0.0.1", "rediss://ops:hush@[::1]:7000/0", "redis://:hu/sh@localhost:1", "redis://localhost:65536", "redis://::"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ref, err := parseRedisAddress(text, new(state.RedisLogin))
		if err != nil {
			return
		}
		// The journal keeps this name, and a resume dials it.
		if again, err := parseRedisAddress(ref.Name, new(state.RedisLogin)); err != nil || again != ref || strings.Contains(ref.Name, "@") {
			t.Fatalf("%q is stored as %q, which reads as %q, %v", text, ref.Name, again.Name, err)
		}
	})
}
