package cmd

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/config"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// completionTimeout is how long a shell may wait after a Tab.
const completionTimeout = 2 * time.Second

// completionArgs drops the program's name. kubectl completes a plugin by running a file of this name.
func completionArgs(args []string) []string {
	if strings.HasPrefix(filepath.Base(args[0]), "kubectl_complete-") {
		return append([]string{cobra.ShellCompRequestCmd}, args[1:]...)
	}
	return args[1:]
}

func (a *app) addCompletion(root *cobra.Command) {
	_ = root.RegisterFlagCompletionFunc("context", a.completeContext) // the flags exist
	_ = root.RegisterFlagCompletionFunc("namespace", a.completeNamespace)
	root.InitDefaultCompletionCmd()
	completeChoices(root)
	for _, command := range root.Commands() {
		completeChoices(command)
		if command.Name() == "completion" {
			command.Example = "  source <(ballast completion bash)"
			for _, shell := range command.Commands() {
				shell.Example = "  ballast completion " + shell.Name()
			}
		}
	}
}

func completeChoices(command *cobra.Command) {
	for _, flags := range []*pflag.FlagSet{command.Flags(), command.PersistentFlags()} {
		flags.VisitAll(func(flag *pflag.Flag) {
			if words := config.Allowed(flag.Value); words != nil {
				_ = command.RegisterFlagCompletionFunc(flag.Name, func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
					return offer("", typed, words)
				})
			}
		})
	}
}

func offer(prefix, typed string, names []string) ([]string, cobra.ShellCompDirective) {
	var words []string
	for _, name := range names {
		if word := prefix + state.Sanitize(name); strings.HasPrefix(word, typed) {
			words = append(words, word)
		}
	}
	return words, cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeContext(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	kubeconfig, _ := kube.ReadKubeconfig(a.kubeFlags.ToRawKubeConfigLoader()) // an unreadable one has no contexts
	return offer("", typed, slices.Sorted(maps.Keys(kubeconfig.Contexts)))
}

func (a *app) completeNamespace(command *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	earlier := typed[:strings.LastIndex(typed, ",")+1]
	return offer(earlier, typed, a.ask(command, func(ctx context.Context, p clusterConfig) []string { return namesOf(ctx, p, state.KindNamespace) }))
}

// completeTarget offers first the kinds, then the names of that kind. An operation is named with no kind.
func (a *app) completeTarget(kinds []string) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		kind, _, hasKind := strings.Cut(typed, "/")
		switch {
		case len(args) > 0:
			return offer("", typed, nil)
		case slices.Contains(kinds, state.KindOperation):
			return offer("", typed, a.ask(command, a.unfinishedOperations))
		case hasKind && slices.Contains(kinds, kind) && kind != state.KindWorkload:
			return offer(kind+"/", typed, a.ask(command, func(ctx context.Context, p clusterConfig) []string { return namesOf(ctx, p, kind) }))
		}
		prefixes := lo.Map(lo.Without(kinds, state.KindWorkload), func(kind string, _ int) string { return kind + "/" })
		words, directive := offer("", typed, prefixes)
		return words, directive | cobra.ShellCompDirectiveNoSpace
	}
}

func (a *app) unfinishedOperations(ctx context.Context, p clusterConfig) (names []string) {
	engine, err := a.read(ctx, p, state.ReadProcess, "operations")
	if err != nil {
		return nil
	}
	defer engine.Stop()
	for _, operation := range engine.Store().Operations.All() {
		if !operation.Finished() {
			names = append(names, operation.Name)
		}
	}
	return names
}

// ask gives what list finds in time. It fails in silence, since any word would land in the user's prompt.
func (a *app) ask(command *cobra.Command, list func(context.Context, clusterConfig) []string) []string {
	a.logOut = io.Discard
	quietLibraries()
	if a.loadConfig(command.Flags()) != nil {
		return nil
	}
	p, err := a.resolveCluster()
	if err != nil {
		return nil
	}
	a.plugins.TakeTerminal()
	p.target.KeepPluginOffStdin()
	ctx, cancel := context.WithTimeout(context.Background(), completionTimeout)
	defer cancel()
	// A credential plugin can block a request past its context.
	found := make(chan []string, 1)
	go func() { found <- list(ctx, p) }()
	select {
	case names := <-found:
		return names
	case <-ctx.Done():
		return nil
	}
}

func namesOf(ctx context.Context, p clusterConfig, kind string) (names []string) {
	namespace, err := state.OnlyNamespace(p.scope.Namespaces)
	if kind == state.KindNamespace || kind == state.KindNode {
		namespace, err = "", nil
	}
	client, connectErr := kube.Connect(p.target, true, slog.New(slog.DiscardHandler))
	if cmp.Or(err, connectErr) != nil {
		return nil
	}
	list, err := client.Metadata.Resource(kube.ResourceOf(kind)).Namespace(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}
	for _, object := range list.Items {
		names = append(names, object.Name)
	}
	return names
}
