package cmd

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/internal/config"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/views"
)

// writeFlags are those of every action's subcommand.
type writeFlags struct {
	dryRun, yes bool
	timeout     time.Duration
	// output is the format of the report.
	output string
}

// actionCommand builds the subcommand of an action: it parses, plans, asks and does the work.
func (a *app) actionCommand(declared action.Action) *cobra.Command {
	sub := declared.Subcommand
	command := &cobra.Command{
		Use: strings.TrimSpace(declared.Name + " " + sub.Usage), Short: sub.Short, Long: sub.Long, Example: sub.Example, Args: cobra.NoArgs,
	}
	if len(sub.Kinds) > 0 {
		command.Args, command.ValidArgsFunction = cobra.ExactArgs(1), a.completeTarget(sub.Kinds)
	}
	if sub.TargetOptional {
		command.Args = cobra.MaximumNArgs(1)
	} else if sub.SeveralTargets {
		command.Args = cobra.ArbitraryArgs
	}
	flags, w := command.Flags(), &writeFlags{output: "text"}
	flags.BoolVar(&w.dryRun, "dry-run", false, "print the plan and stop")
	flags.BoolVarP(&w.yes, "yes", "y", false, "do not ask")
	flags.DurationVar(&w.timeout, "timeout", 0, "give up after this long, leaving an operation resumable (default: no limit)")
	if sub.Reports {
		flags.VarP(config.Choice(&w.output, "text", "json", "markdown"), "output", "o", "the report as text, json or markdown")
	}
	parse := sub.Flags(flags)
	for _, name := range sub.Required {
		cobra.CheckErr(command.MarkFlagRequired(name))
	}
	command.RunE = func(command *cobra.Command, args []string) error {
		p, request, err := a.parseRequest(sub, parse, args)
		if err != nil {
			return err
		}
		outcome, err := a.write(command.Context(), p, w, declared, request)
		if outcome.Report == nil {
			return err
		}
		if printErr := printReport(outcome.Report, w.output, p.hints); printErr != nil || err == nil {
			return printErr
		}
		return errReported
	}
	return command
}

// parseRequest also gives the cluster and namespaces that the request needs.
func (a *app) parseRequest(sub *action.Subcommand, parse action.Parser, args []string) (p clusterConfig, _ state.Request, err error) {
	noCluster := false
	if sub.NeedsNoCluster != nil {
		p, err = a.withoutCluster()
		if err != nil {
			return p, nil, err
		}
		noCluster = sub.NeedsNoCluster(args[0], p.options.StateDir)
	}
	if !noCluster {
		p, err = a.resolveCluster()
		if err != nil {
			return p, nil, err
		}
	}
	// A command does its own work and nobody else's, whatever the config file has it manage elsewhere.
	if !a.flags.Changed("manage") {
		p.options.Manage = nil
	}
	in := &action.Invocation{
		Args: args, Kinds: sub.Kinds, NoCluster: noCluster, Settings: &p.options.Settings,
		Namespaces: p.scope.Namespaces, Home: p.scope.Home, NamespaceGiven: a.flags.Changed("namespace"),
	}
	request, err := parse(in)
	if err != nil {
		return p, nil, state.Refuse("%w", err)
	}
	p.scope.Namespaces = slices.Concat(in.Namespaces, in.AlsoReads)
	return p, request, nil
}

// write plans a request, asks, and does the work with progress.
func (a *app) write(ctx context.Context, p clusterConfig, w *writeFlags, declared action.Action, request state.Request) (outcome state.Outcome, err error) {
	out := os.Stdout
	if w.output != "text" {
		out = os.Stderr
	}
	engine, err := a.engine(p, state.CommandProcess)
	if err != nil {
		return outcome, err
	}
	defer engine.Stop()
	if !w.dryRun {
		sendQueued(ctx, engine)
	}
	if declared.QueuesOffline {
		_ = engine.Connected(ctx) // a short --timeout must not end before it is known whether to queue
	}
	planning, cancel := w.limit(ctx)
	defer cancel()
	proposal, err := engine.Plan(planning, request)
	if err != nil {
		return outcome, err
	}
	if proposal.Plan.Nothing {
		_, _ = fmt.Fprintln(out, p.hints.Text(proposal.Plan.Title))
		return outcome, nil
	}
	_, _ = fmt.Fprintln(out, views.PlanText(&proposal.Plan, p.hints, widthOf(out)))
	if w.dryRun {
		_, _ = fmt.Fprintln(out, "Dry run: nothing was changed.")
		return outcome, nil
	}
	if err := confirm(ctx, &proposal.Plan, w.yes); err != nil {
		return outcome, err
	}
	working, cancel := w.limit(ctx)
	defer cancel()
	meter := startMeter(os.Stderr, p.hints)
	outcome, err = proposal.Execute(working, meter.report)
	meter.stop()
	if err == nil && outcome.Report == nil {
		_, _ = fmt.Fprintln(out, p.hints.Text(outcome.Message))
	}
	return outcome, err
}

func (w *writeFlags) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if w.timeout <= 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, w.timeout, fmt.Errorf("--timeout %s ran out", w.timeout))
}

// widthOf is generous for a pipe, where nothing should be cut.
func widthOf(file *os.File) int {
	if width, _, err := term.GetSize(int(file.Fd())); err == nil && width >= 40 {
		return width
	}
	return 1000
}
