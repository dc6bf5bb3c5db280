package cmd

import (
	"slices"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// hintsFor repeats what chose the cluster. The flags that override a context do not follow :ctx.
func (a *app) hintsFor(target *kube.Target) (hints state.Hints) {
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
	return hints
}
