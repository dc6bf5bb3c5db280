package cmd

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

func (a *app) addAllContexts(command *cobra.Command) {
	command.Flags().BoolVar(&a.allContexts, "all-contexts", false, "every context of the kubeconfig; --context also takes several, with commas")
}

// severalContexts is empty unless the flags ask for a list of contexts.
func (a *app) severalContexts() ([]string, error) {
	given := *a.kubeFlags.Context
	if !a.allContexts && !strings.Contains(given, ",") {
		return nil, nil
	}
	raw, err := kube.ReadKubeconfig(a.kubeFlags.ToRawKubeConfigLoader())
	if err != nil {
		return nil, state.Refuse("cannot read the kubeconfig: %w; name a good one with --kubeconfig", err)
	}
	known := slices.Sorted(maps.Keys(raw.Contexts))
	names := lo.Uniq(lo.Compact(lo.Map(strings.Split(given, ","), func(name string, _ int) string { return strings.TrimSpace(name) })))
	switch unknown := lo.Without(names, known...); {
	case a.allContexts && given != "":
		return nil, state.Refuse("give --context or --all-contexts, not both")
	case a.allContexts:
		names = known
	case slices.Contains(known, given):
		return nil, nil // a name may hold a comma
	case len(unknown) > 0:
		return nil, state.Refuse("context %q is not in the kubeconfig, which has %s", unknown[0], state.JoinMax(known, 8))
	}
	for _, flag := range []string{"server", "cluster", "user", "token", "client-key", "password"} {
		if a.flags.Changed(flag) {
			return nil, state.Refuse("--%s belongs to one cluster, so it cannot go with several contexts; drop it", flag)
		}
	}
	if len(names) == 0 {
		return nil, state.Refuse("there is no context to read: name some, or a kubeconfig that has them")
	}
	return names, nil
}

// resolveEach gives every context its own settings. No credential plugin gets the terminal, since
// their prompts would mix. One that is not usable has no target, and says why.
func (a *app) resolveEach(names []string) (all []clusterConfig) {
	a.plugins.UseShortTimeout()
	a.plugins.TakeTerminal()
	defer func(given string) { *a.kubeFlags.Context = given }(*a.kubeFlags.Context)
	for _, name := range names {
		*a.kubeFlags.Context = name
		p, err := a.resolve("", *a.kubeFlags.Namespace, a.allNamespaces)
		if p.context, p.unusable = state.Sanitize(name), err; err == nil {
			p.target.KeepPluginOffStdin()
		}
		all = append(all, p)
	}
	return all
}

// answer is what one context gave.
type answer[T any] struct {
	clusterConfig
	value T
	err   error
}

// patience is how long the answers that are in wait for the others, so that one table can hold them.
const patience = time.Second

// sideBySide reads every context at once. show gets the answers in batches, so a slow one delays no other.
// read also gives what is to be done once its answer has been shown.
func sideBySide[T any](ctx context.Context, all []clusterConfig, read func(context.Context, clusterConfig) (T, func(), error), show func([]answer[T])) {
	answers := make(chan answer[T], len(all))
	var reading sync.WaitGroup
	defer reading.Wait()
	for _, p := range all {
		reading.Go(func() {
			got, finish := answer[T]{clusterConfig: p, err: p.unusable}, func() {}
			if got.err == nil {
				got.value, finish, got.err = read(ctx, p)
			}
			if answers <- got; got.err == nil {
				finish()
			}
		})
	}
	for left := len(all); left > 0; {
		batch, late := []answer[T]{<-answers}, time.After(patience)
		for waiting := true; waiting && len(batch) < left; {
			select {
			case got := <-answers:
				batch = append(batch, got)
			case <-late:
				waiting = false
			}
		}
		slices.SortFunc(batch, func(a, b answer[T]) int { return state.CompareNames(a.context, b.context) })
		left -= len(batch)
		show(batch)
	}
}

// mergedDocument is a document of several contexts. Each entry of its lists has a context.
type mergedDocument struct {
	Stale     bool              `json:"stale"`
	AsOf      time.Time         `json:"asOf"`
	Items     []json.RawMessage `json:"items"`
	Unread    []json.RawMessage `json:"unread,omitempty"`
	Queued    []json.RawMessage `json:"queuedRecovers,omitempty"`
	Summary   *state.Tally      `json:"summary,omitempty"`
	Workloads []json.RawMessage `json:"workloads,omitempty"`
	Contexts  []contextState    `json:"contexts"`
}

type contextState struct {
	Context string       `json:"context"`
	Stale   bool         `json:"stale"`
	AsOf    time.Time    `json:"asOf"`
	Summary *state.Tally `json:"summary,omitempty"`
	Skipped []string     `json:"skipped,omitempty"`
	// Error says why nothing is known of it.
	Error string `json:"error,omitempty"`
}

// add takes the document that the context alone would have printed.
func (m *mergedDocument) add(p clusterConfig, doc any, failure error) {
	var part mergedDocument
	own := contextState{Context: p.context}
	text := p.hints.JSON(lo.Must(json.Marshal(doc)))
	lo.Must0(cmp.Or(json.Unmarshal(text, &part), json.Unmarshal(text, &own)))
	if failure != nil {
		own.Error = p.hints.Text(state.ErrorText(failure))
	}
	named := func(entries []json.RawMessage) []json.RawMessage {
		return lo.Map(entries, func(entry json.RawMessage, _ int) json.RawMessage {
			return fmt.Appendf(nil, `{"context":%s,%s`, lo.Must(json.Marshal(p.context)), bytes.TrimPrefix(entry, []byte("{")))
		})
	}
	m.Stale, m.AsOf, m.Contexts = m.Stale || part.Stale, lo.Earliest(cmp.Or(m.AsOf, part.AsOf), part.AsOf), append(m.Contexts, own)
	m.Items, m.Workloads = append(named(nil), slices.Concat(m.Items, named(part.Items))...), append(m.Workloads, named(part.Workloads)...)
	m.Unread, m.Queued = append(m.Unread, named(part.Unread)...), append(m.Queued, named(part.Queued)...)
}
