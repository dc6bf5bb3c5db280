package cli

import (
	"slices"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// hintsFor repeats what chose the cluster. The flags that override a context do not follow :ctx.
func (a *app) hintsFor(target *kube.Target, scope kube.Scope) (hints state.Hints) {
	repeat := func(name string) {
		if a.flags.Changed(name) {
			hints.Flags += " --" + name + " " + state.ShellWord(state.Clean(a.flags.Lookup(name).Value.String()))
		}
	}
	repeat("kubeconfig")
	if slices.Contains(target.Contexts, target.Context) {
		hints.Flags += " --context " + state.ShellWord(state.Clean(target.Context))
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
