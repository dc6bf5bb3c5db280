package cmd

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/ballast-ops/ballast/controllers"
	"github.com/ballast-ops/ballast/internal/config"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
	"github.com/ballast-ops/ballast/views"
)

type getter struct {
	*app
	output       string
	watch        bool
	since, until moment
	// list is the name of the list, and args hold the timeline's target, if it has one.
	list string
	args []string

	// These are what the last round of --watch printed.
	printedJSON, printedWarnings string
	printedRows                  map[string]bool
}

// listed is one context's list.
type listed struct {
	views.Listing
	status state.Status
	// unread says what else the list lacks.
	unread []string
}

func (a *app) getCommand() *cobra.Command {
	g := &getter{app: a}
	names := slices.Sorted(maps.Keys(views.Lists))
	command := &cobra.Command{
		Use:   "get " + strings.Join(names, "|"),
		Short: "List roles, experiments, volumes, Redis, operations or the timeline",
		Long: `The timeline also takes a TARGET. A TIME is 20m, 2d, 03:12 or RFC 3339.
With several contexts it exits 3 if one of them could not be read.`,
		Example:   "  ballast get roles -A\n  ballast get roles --at 03:12\n  ballast get redis --all-contexts -o json\n  ballast get timeline sts/orders-db --since 1h",
		ValidArgs: names,
		Args: func(command *cobra.Command, args []string) error {
			if len(args) == 2 && args[0] == "timeline" {
				return nil
			}
			return cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs)(command, args)
		},
		RunE: func(command *cobra.Command, args []string) error {
			g.list, g.args = args[0], args[1:]
			return g.run(command.Context())
		},
	}
	command.Flags().VarP(config.Choice(&g.output, "table", "wide", "json", "yaml"), "output", "o", "table, wide, json or yaml")
	command.Flags().BoolVarP(&g.watch, "watch", "w", false, "keep printing as things change")
	command.Flags().Var(&g.since, "since", "for the timeline, go back only this far")
	command.Flags().Var(&g.until, "until", "for the timeline, leave out what came after this")
	command.Flags().Var(&a.at, "at", "list what this state folder saw at that time")
	a.addAllContexts(command)
	command.MarkFlagsMutuallyExclusive("watch", "at", "until")
	return command
}

func (g *getter) run(ctx context.Context) error {
	if g.list != "timeline" && !g.until.IsZero() {
		return state.Refuse("--until is for the timeline; for another list, use --at")
	} else if _, err := spanOf(g.since, g.until); err != nil && !g.until.IsZero() {
		return err
	} else if contexts, err := g.severalContexts(); err != nil {
		return err
	} else if len(contexts) > 0 {
		return g.printSeveral(ctx, contexts)
	}
	p, err := g.resolveCluster()
	if err != nil && g.list == "operations" && *g.kubeFlags.Context == "" && *g.kubeFlags.KubeConfig == "" {
		fmt.Fprintf(os.Stderr, "warning: only operations in the state folder are listed: %s\n", state.Sanitize(err.Error()))
		p, err = g.withoutCluster()
	}
	if err != nil {
		return err
	}
	engine, err := g.open(ctx, p)
	if err != nil {
		return err
	}
	defer finishReading(engine)
	changes, unsubscribe := engine.Store().Subscribe()
	defer unsubscribe()
	for {
		list, err := g.listOf(engine, p)
		if err != nil {
			return err
		} else if err := g.printChanges(list, p.hints); err != nil || !g.watch {
			return err
		}
		select {
		case <-changes:
			_ = worker.Sleep(ctx, 50*time.Millisecond)
		case <-ctx.Done():
			return nil
		}
	}
}

// rewinds is false for the timeline, which is a history itself.
func (g *getter) rewinds() bool { return !g.at.IsZero() && g.list != "timeline" }

func (g *getter) open(ctx context.Context, p clusterConfig) (*controllers.Engine, error) {
	if _, err := targetOf(p, g.args); err != nil {
		return nil, err
	} else if g.rewinds() {
		return g.engine(p, state.ReadProcess)
	}
	lists := []string{g.list}
	if g.list == "timeline" && (g.watch || len(g.args) > 0) {
		lists = nil // whatever changes may belong on it, and a target may be any database
	}
	engine, err := g.read(ctx, p, lo.Ternary(g.watch, state.WatchProcess, state.ReadProcess), lists...)
	if err != nil {
		return nil, err
	} else if err := engine.CheckNamespaces(ctx); err != nil && !g.watch {
		finishReading(engine)
		return nil, err
	}
	return engine, nil
}

func (g *getter) listOf(engine *controllers.Engine, p clusterConfig) (list listed, err error) {
	query := views.ListQuery{Store: engine.Store(), Wide: g.output == "wide", WithNamespace: p.context != ""}
	if g.rewinds() {
		past, err := engine.Past(g.at.Time)
		if err != nil {
			return list, err
		} else if query.Store = past.Store(); query.Store.Status().Past.InGap {
			return list, state.Refuse("%s is in a gap: %s with this state folder; %s has what a --no-ui saw", state.Timestamp(g.at.Time), query.Store.Status().Past.Unobserved(time.Local), state.Ballast("get timeline").InScope(p.scope.Namespaces).Hint())
		} else if seen := query.Store.Status().Namespaces; !slices.Equal(seen, p.scope.Namespaces) {
			list.unread, query.WithNamespace = []string{"only " + strings.Join(seen, ", ") + " was being watched then"}, true
		}
	} else if g.list == "timeline" {
		target, _ := targetOf(p, g.args) // open has checked it
		if query.Events, _, err = query.Store.EventsOf(target); err != nil {
			return list, err
		}
		until := cmp.Or(g.until.Time, g.at.Time)
		query.Events = slices.DeleteFunc(query.Events, func(e state.Event) bool { return e.Time.Before(g.since.Time) || !until.IsZero() && e.Time.After(until) })
		list.unread = lo.Ternary(query.Store.Status().Link.State == state.Offline, nil, engine.UnreadHistory())
		if !g.since.IsZero() && !g.watch {
			list.unread = append(list.unread, engine.TimelineGaps(state.Span{From: g.since.Time, Until: cmp.Or(until, time.Now())})...)
		}
	}
	list.Listing, list.status = views.Lists[g.list](query), query.Store.Status()
	if !g.watch && len(list.Table) == 1 {
		err = unlistable(g.list, list.status, list.Needs...)
	}
	return list, err
}

func (g *getter) printChanges(list listed, hints state.Hints) error {
	status := list.status
	if warnings := fmt.Sprint(status.Link.State, status.Notable(), status.Queued, list.unread); warnings != g.printedWarnings {
		g.printedWarnings = warnings
		warn("", append(warningsOf(status), list.unread...))
	}
	if g.output == "json" || g.output == "yaml" {
		doc := newDocument(list.Items, status)
		content, err := json.Marshal(document{Stale: doc.Stale, Items: doc.Items})
		if err != nil || string(content) == g.printedJSON {
			return err
		}
		g.printedJSON = string(content)
		return encode(doc, g.output, g.watch, hints)
	}
	if len(list.Table) == 1 && !g.watch {
		fmt.Fprintf(os.Stderr, "Nothing to list under %s. -A looks in every namespace.\n", g.list)
		return nil
	}
	var changed [][]string
	rows := map[string]bool{}
	for _, row := range list.Table {
		key := strings.Join(row, "\t")
		rows[key] = true
		if !g.printedRows[key] {
			changed = append(changed, row)
		}
	}
	g.printedRows = rows
	return printTable(changed, hints)
}

func (g *getter) printSeveral(ctx context.Context, contexts []string) (err error) {
	if g.watch {
		return state.Refuse("--watch follows one context; the console follows several")
	}
	var merged mergedDocument
	asTable, unread := g.output == "table" || g.output == "wide", false
	sideBySide(ctx, g.resolveEach(contexts), func(ctx context.Context, p clusterConfig) (listed, func(), error) {
		engine, err := g.open(ctx, p)
		if err != nil {
			return listed{}, nil, err
		}
		list, err := g.listOf(engine, p)
		if err != nil {
			engine.Stop()
		}
		return list, func() { finishReading(engine) }, err
	}, func(batch []answer[listed]) {
		var table [][]string
		for _, got := range batch {
			list := got.value
			if unread = unread || got.err != nil || list.status.Link.State == state.Offline; got.err != nil {
				warn(got.context, []string{"unchecked: " + got.hints.Text(state.ErrorText(got.err))})
				merged.add(got.clusterConfig, document{Stale: true, AsOf: time.Now().UTC()}, got.err)
				continue
			}
			warn(got.context, append(warningsOf(list.status), list.unread...))
			merged.add(got.clusterConfig, newDocument(list.Items, list.status), nil)
			for i, row := range list.Table {
				if i > 0 || len(table) == 0 {
					table = append(table, append([]string{lo.Ternary(i == 0, "CONTEXT", got.context)}, lo.Map(row, func(cell string, _ int) string { return got.hints.Text(cell) })...))
				}
			}
		}
		if asTable && len(table) > 1 {
			err = cmp.Or(err, printTable(table, state.Hints{}))
		}
	})
	if !asTable {
		err = encode(merged, g.output, false, state.Hints{})
	} else if len(merged.Items) == 0 && !unread {
		fmt.Fprintf(os.Stderr, "Nothing to list under %s. -A looks in every namespace.\n", g.list)
	}
	return cmp.Or(err, lo.Ternary(unread, errUnchecked, nil))
}
