package cmd

import (
	"context"
	"log/slog"
	"slices"
	"strings"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// hintsFor repeats what chose the cluster. The flags that override a context do not follow :ctx.
func (a *app) hintsFor(target *kube.Target, scope kube.Scope) (hints state.Hints) {
	repeat := func(name string) {
		if a.flags.Changed(name) {
			value := a.flags.Lookup(name).Value.String()
			if name == "server" {
				value = kube.WithoutLogin(value)
			}
			hints.Flags += " --" + name + " " + state.ShellWord(state.Sanitize(value))
		}
	}
	repeat("kubeconfig")
	if slices.Contains(target.Contexts, target.Context) {
		hints.Flags += " --context " + state.ShellWord(state.Sanitize(target.Context))
	}
	if !target.Switched {
		repeat("cluster")
		repeat("server")
	}
	if len(scope.Namespaces) == 1 {
		hints.Namespace = scope.Namespaces[0]
	}
	return hints
}

// withHints completes the commands in each line of a log.
func withHints(log *slog.Logger, hints state.Hints) *slog.Logger {
	return slog.New(hintHandler{log.Handler(), hints})
}

type hintHandler struct {
	slog.Handler
	hints state.Hints
}

// hintsIn follows an attribute that gives the namespace of a line's object.
func hintsIn(hints state.Hints, attr slog.Attr) state.Hints {
	switch attr.Key {
	case "namespace":
		return hints.In(attr.Value.String())
	case "operation":
		if namespace, _, found := strings.Cut(attr.Value.String(), "/"); found {
			return hints.In(namespace)
		}
	}
	return hints
}

func (h hintHandler) Handle(ctx context.Context, record slog.Record) error {
	hints := h.hints
	for attr := range record.Attrs {
		hints = hintsIn(hints, attr)
	}
	completed := slog.NewRecord(record.Time, record.Level, hints.Text(record.Message), record.PC)
	for attr := range record.Attrs {
		if text := attr.Value.String(); strings.Contains(text, "`") {
			attr.Value = slog.StringValue(hints.Text(text))
		}
		completed.AddAttrs(attr)
	}
	return h.Handler.Handle(ctx, completed)
}

func (h hintHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, attr := range attrs {
		h.hints = hintsIn(h.hints, attr)
	}
	return hintHandler{h.Handler.WithAttrs(attrs), h.hints}
}
