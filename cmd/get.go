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

	"github.com/spf13/cobra"

	"github.com/ballast-ops/ballast/controllers"
	"github.com/ballast-ops/ballast/internal/config"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// listing is one list, ready for any output format.
type listing struct {
	// items is a slice of rows, for the encoder.
	items any
	// table has a heading in its first row. Columns from narrow on are for -o wide.
	table  [][]string
	narrow int
	// needs is the resource without which an empty list means nothing.
	needs string
}

type getter struct {
	output string
	watch  bool
	since  time.Duration
}

func (a *app) getCommand() *cobra.Command {
	var g getter
	names := slices.Sorted(maps.Keys(g.lists()))
	command := &cobra.Command{
		Use:       "get " + strings.Join(names, "|"),
		Short:     "List roles, experiments, volumes, Redis, operations or the timeline",
		Example:   "  ballast get roles -A\n  ballast get redis -o json\n  ballast get timeline --since 1h",
		ValidArgs: names, Args: cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: func(command *cobra.Command, args []string) error {
			p, err := a.resolveCluster()
			if err != nil && args[0] == "operations" && a.noClusterNamed() {
				fmt.Fprintf(os.Stderr, "warning: only operations in the state folder are listed: %s\n", state.Sanitize(err.Error()))
				p, err = a.withoutCluster()
			}
			if err != nil {
				return err
			}
			engine, err := a.read(command.Context(), p, args[0])
			if err != nil {
				return err
			}
			defer finishReading(engine)
			if err := engine.CheckNamespaces(command.Context()); err != nil && !g.watch {
				return err
			}
			return g.print(command.Context(), engine, args[0], p)
		},
	}
	command.Flags().VarP(config.Choice(&g.output, "table", "wide", "json", "yaml"), "output", "o", "table, wide, json or yaml")
	command.Flags().BoolVarP(&g.watch, "watch", "w", false, "keep printing as things change")
	command.Flags().DurationVar(&g.since, "since", 0, "for the timeline, go back only this far")
	return command
}

func (a *app) noClusterNamed() bool {
	return *a.kubeFlags.Context == "" && *a.kubeFlags.KubeConfig == ""
}

func (g *getter) print(ctx context.Context, engine *controllers.Engine, name string, p clusterConfig) error {
	store := engine.Store()
	changes, unsubscribe := store.Subscribe()
	defer unsubscribe()
	var last printed
	for {
		list, status := g.lists()[name](store, p.hints), store.Status()
		if len(p.scope.Namespaces) == 1 {
			for i := range list.table {
				list.table[i] = list.table[i][1:]
			}
			list.narrow--
		}
		if err := unlistable(name, list.needs, status); err != nil && !g.watch && len(list.table) == 1 {
			return err
		}
		if err := g.printChanges(name, list, status, &last); err != nil || !g.watch {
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

// printed is what the last round of --watch showed.
type printed struct {
	started  bool
	content  string
	rows     map[string][]string
	unsynced string
}

func (g *getter) printChanges(name string, list listing, status state.Status, last *printed) error {
	first := !last.started
	last.started = true
	if summary := fmt.Sprint(status.Link.State, status.Notable(), status.Queued); summary != last.unsynced {
		last.unsynced = summary
		warnOfUnsynced(status)
	}
	if g.output == "json" || g.output == "yaml" {
		doc := newDocument(list.items, status)
		content, err := json.Marshal(document{Stale: doc.Stale, Items: doc.Items})
		if err != nil || string(content) == last.content {
			return err
		}
		last.content = string(content)
		return encode(doc, g.output, g.watch)
	}
	if len(list.table) == 1 && !g.watch {
		fmt.Fprintf(os.Stderr, "Nothing to list under %s. -A looks in every namespace.\n", name)
		return nil
	}
	var changed [][]string
	rows := map[string][]string{}
	for i, row := range list.table {
		if g.output != "wide" {
			row = row[:list.narrow]
		}
		key := strings.Join(row, "\t")
		if rows[key] = row; first || i > 0 && last.rows[key] == nil {
			changed = append(changed, row)
		}
	}
	last.rows = rows
	return printTable(changed)
}
