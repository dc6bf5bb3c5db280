package cmd

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/views"
)

// writeFlags are those of every command that writes.
type writeFlags struct {
	dryRun, yes bool
	timeout     time.Duration
	// out gets the plan and the outcome.
	out *os.File
}

func addWriteFlags(command *cobra.Command) *writeFlags {
	w := &writeFlags{out: os.Stdout}
	command.Flags().BoolVar(&w.dryRun, "dry-run", false, "print the plan and stop")
	command.Flags().BoolVarP(&w.yes, "yes", "y", false, "do not ask")
	command.Flags().DurationVar(&w.timeout, "timeout", 0, "give up after this long, leaving an operation resumable (default: no limit)")
	return w
}

// writeCommand gives a command the write flags, and makes it plan, ask and carry out its request.
func (a *app) writeCommand(command *cobra.Command, build func(p clusterConfig, args []string) (state.Request, error)) *cobra.Command {
	w := addWriteFlags(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		p, err := a.resolveCluster()
		if err != nil {
			return err
		}
		request, err := build(p, args)
		if err != nil {
			return state.Refuse("%w", err)
		}
		_, err = a.write(command.Context(), p, w, request)
		return err
	}
	return command
}

// write plans a request, asks, and does the work with progress.
func (a *app) write(ctx context.Context, p clusterConfig, w *writeFlags, request state.Request) (outcome state.Outcome, err error) {
	// A command does its own work and nobody else's, whatever the config file has it manage elsewhere.
	if !a.flags.Changed("manage") {
		p.options.Manage = nil
	}
	if apply, applies := request.(state.ApplyRequest); applies {
		p = a.scopeToManifests(apply, p)
	}
	engine, err := a.engine(p, state.Command)
	if err != nil {
		return outcome, err
	}
	defer engine.Stop()
	if !w.dryRun {
		sendQueued(ctx, engine)
	}
	if _, recovers := request.(state.RecoverRequest); recovers {
		_ = engine.Connected(ctx) // a short --timeout must not end before it is known whether to queue
	}
	planning, cancel := w.limit(ctx)
	defer cancel()
	proposal, err := engine.Plan(planning, request)
	if err != nil {
		return outcome, err
	}
	p.hints.Plan(&proposal.Plan)
	if proposal.Plan.Nothing {
		_, _ = fmt.Fprintln(w.out, proposal.Plan.Title)
		return outcome, nil
	}
	_, _ = fmt.Fprintln(w.out, views.PlanText(&proposal.Plan, widthOf(w.out)))
	if w.dryRun {
		_, _ = fmt.Fprintln(w.out, "Dry run: nothing was changed.")
		return outcome, nil
	}
	if err := confirm(ctx, &proposal.Plan, w.yes); err != nil {
		return outcome, err
	}
	working, cancel := w.limit(ctx)
	defer cancel()
	meter := startMeter(os.Stderr)
	outcome, err = proposal.Execute(working, func(progress state.Progress) { meter.report(p.hints.Progress(progress)) })
	meter.stop()
	if err == nil && outcome.Drill == nil {
		_, _ = fmt.Fprintln(w.out, p.hints.Text(outcome.Message))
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
