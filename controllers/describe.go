package controllers

import (
	"context"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// Describe gives an object as lines of YAML, less all that may hold a secret.
func (e *Engine) Describe(ctx context.Context, ref state.Ref) ([]string, error) {
	object, asOf, err := e.mirror.Fetch(ctx, e.client, kube.ResourceOf(ref.Kind), state.Name{Namespace: ref.Namespace, Name: ref.Name})
	if err != nil {
		return nil, kube.ReadError(err, ref, state.Ballast("get roles"))
	}
	kube.Redact(object)
	// sigs.k8s.io/yaml would fail on an object that holds a control character.
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(object.Object); err != nil {
		return nil, err
	}
	lines := strings.Split(strings.TrimRight(text.String(), "\n"), "\n")
	for i, line := range lines {
		rest := strings.TrimLeft(line, " ")
		lines[i] = line[:len(line)-len(rest)] + state.Sanitize(rest)
	}
	if !asOf.IsZero() {
		lines = slices.Insert(lines, 0, "# From the mirror, "+state.FormatDuration(time.Since(asOf))+" old. It keeps only some fields.")
	}
	return lines, nil
}
