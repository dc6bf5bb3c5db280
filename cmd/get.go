package cmd

import (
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
	output string
	watch  bool
	since  time.Duration

	// These are what the last round of --watch printed.
	printedJSON, printedWarnings string
	printedRows                  map[string]bool
}

func (a *app) getCommand() *cobra.Command {
	var g getter
	names := slices.Sorted(maps.Keys(views.Lists))
	command := &cobra.Command{
		Use:       "get " + strings.Join(names, "|"),
		Short:     "List roles, experiments, volumes, Redis, operations or the timeline",
		Example:   "  ballast get roles -A\n  ballast get redis -o json\n  ballast get timeline --since 1h",
		ValidArgs: names, Args: cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: func(command *cobra.Command, args []string) error {
			p, err := a.resolveCluster()
			if err != nil && args[0] == "operations" && *a.kubeFlags.Context == "" && *a.kubeFlags.KubeConfig == "" {
				fmt.Fprintf(os.Stderr, "warning: only operations in the state folder are listed: %s\n", state.Sanitize(err.Error()))
				p, err = a.withoutCluster()
			}
			if err != nil {
				return err
			}
			process, lists := lo.Ternary(g.watch, state.WatchProcess, state.ReadProcess), args
			if g.watch && args[0] == "timeline" {
				lists = nil // whatever changes may belong on it
			}
			engine, err := a.read(command.Context(), p, process, lists...)
			if err != nil {
				return err
			}
			defer finishReading(engine)
			if err := engine.CheckNamespaces(command.Context()); err != nil && !g.watch {
				return err
			}
			return g.print(command.Context(), engine, args[0], p.hints)
		},
	}
	command.Flags().VarP(config.Choice(&g.output, "table", "wide", "json", "yaml"), "output", "o", "table, wide, json or yaml")
	command.Flags().BoolVarP(&g.watch, "watch", "w", false, "keep printing as things change")
	command.Flags().DurationVar(&g.since, "since", 0, "for the timeline, go back only this far")
	return command
}

func (g *getter) print(ctx context.Context, engine *controllers.Engine, name string, hints state.Hints) error {
	store := engine.Store()
	changes, unsubscribe := store.Subscribe()
	defer unsubscribe()
	for {
		query := views.ListQuery{Store: store, Wide: g.output == "wide"}
		if g.since > 0 {
			query.Since = time.Now().Add(-g.since)
		}
		list, status := views.Lists[name](query), store.Status()
		if err := unlistable(name, status, list.Needs...); err != nil && !g.watch && len(list.Table) == 1 {
			return err
		}
		if err := g.printChanges(name, list, status, hints); err != nil || !g.watch {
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

func (g *getter) printChanges(name string, list views.Listing, status state.Status, hints state.Hints) error {
	if warnings := fmt.Sprint(status.Link.State, status.Notable(), status.Queued); warnings != g.printedWarnings {
		g.printedWarnings = warnings
		warnOfUnsynced(status)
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
		fmt.Fprintf(os.Stderr, "Nothing to list under %s. -A looks in every namespace.\n", name)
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
