package cmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/ballast-ops/ballast/controllers"
	"github.com/ballast-ops/ballast/controllers/history"
	"github.com/ballast-ops/ballast/internal/config"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/views"
)

// moment is a flag that holds a TIME.
type moment struct {
	time.Time
	text string
}

func (m *moment) String() string { return m.text }
func (m *moment) Type() string   { return "time" }

func (m *moment) Set(text string) (err error) {
	m.text = text
	m.Time, err = state.ParseTime(text, time.Now())
	return err
}

func spanOf(since, until moment) (state.Span, error) {
	span := state.Span{From: since.Time, Until: cmp.Or(until.Time, time.Now())}
	if !span.From.Before(span.Until) {
		return span, state.Refuse("--since is %s, which is not before --until, %s; swap them, or add the date", state.Timestamp(span.From), state.Timestamp(span.Until))
	}
	return span, nil
}

// targetOf reads the optional TARGET of a command that only looks.
func targetOf(p clusterConfig, args []string) (target state.Ref, _ error) {
	if len(args) == 0 {
		return target, nil
	}
	namespace, err := state.OnlyNamespace(p.scope.Namespaces)
	if err != nil {
		return target, err
	}
	return state.ParseRef(args[0], namespace, state.DatabaseKinds()...)
}

func (a *app) reportCommand() *cobra.Command {
	var since, until moment
	var output, recording string
	command := &cobra.Command{
		Use:   "report [TARGET] --since TIME",
		Short: "Draft a postmortem from what was recorded",
		Long: `Lists each outage, who led when, the findings, what people and Kubernetes did, and what was not observed.
It is built from this state folder's record, and from what a --no-ui has left in the cluster.
A TIME is 20m, 2d, 03:12 or RFC 3339.`,
		Example:           "  ballast report --since 02:50 --until 04:00\n  ballast report sts/orders-db --since 2h --recording night.ballast",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeTarget(state.DatabaseKinds()),
		RunE: func(command *cobra.Command, args []string) error {
			p, err := a.resolveCluster()
			if err != nil {
				return err
			}
			span, spanErr := spanOf(since, until)
			target, err := targetOf(p, args)
			if err = cmp.Or(spanErr, err); err != nil {
				return err
			}
			engine, err := a.read(command.Context(), p, state.ReadProcess)
			if err != nil {
				return err
			}
			defer finishReading(engine)
			report, err := engine.Incident(target, span, until.IsZero())
			if err = cmp.Or(engine.CheckNamespaces(command.Context()), err); err == nil && recording != "" {
				err = saveRecording(engine, recording, span)
			}
			if err != nil {
				return err
			} else if output == "json" {
				return encode(report, output, false, p.hints)
			}
			_, err = fmt.Print(views.IncidentMarkdown(report))
			return err
		},
	}
	flags := command.Flags()
	flags.Var(&since, "since", "when the report begins")
	flags.Var(&until, "until", "when it ends (default: now)")
	flags.StringVar(&recording, "recording", "", "also save that span of these namespaces in a new file, for replay")
	flags.VarP(config.Choice(&output, "markdown", "json"), "output", "o", "markdown or json")
	_ = command.MarkFlagRequired("since") // the flag exists
	return command
}

func saveRecording(engine *controllers.Engine, path string, span state.Span) error {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return state.Refuse("cannot save the recording: %w; name a new file", cmp.Or(err, fmt.Errorf("%s exists", path)))
	}
	file, err := renameio.NewPendingFile(path, renameio.WithPermissions(0o600))
	hasRows := false
	if err == nil {
		defer func() { _ = file.Cleanup() }()
		if hasRows, err = engine.WriteRecording(file, span); err == nil {
			err = file.CloseAtomicallyReplace()
		}
	}
	if err != nil {
		return fmt.Errorf("cannot save the recording %s: %w", path, err)
	} else if !hasRows {
		fmt.Fprintln(os.Stderr, "warning: the recording holds only the timeline, since no console or --no-ui with this state folder was watching then")
	}
	return nil
}

func (a *app) replayCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "replay FILE",
		Short:   "Open the console on a recording, with no cluster",
		Long:    "It opens at the recording's end, or at --at. `ballast report --recording FILE` makes one.",
		Example: "  ballast replay night.ballast --at 03:12",
		Args:    cobra.ExactArgs(1),
		RunE:    func(command *cobra.Command, args []string) error { return a.replay(command.Context(), args[0]) },
	}
	settings := new(config.Options).Flags()
	for _, name := range []string{"view", "theme", "ascii"} {
		command.Flags().AddFlag(settings.Lookup(name))
	}
	command.Flags().StringVar(&a.replayAt, "at", "", "open at this time; a duration or a time of day counts back from the recording's end")
	return command
}

func (a *app) replay(ctx context.Context, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return state.Refuse("cannot replay: %w", err)
	}
	defer func() { _ = file.Close() }()
	recording, err := history.ReadRecording(file)
	if err != nil {
		return state.Refuse("cannot replay %s: %w", path, err)
	}
	if a.replayAt != "" {
		if a.at.Time, err = state.ParseTime(a.replayAt, recording.Span.Until.Local()); err != nil {
			return state.Refuse("--at: %w; the recording ends at %s", err, state.Timestamp(recording.Span.Until))
		}
	}
	p, err := a.withoutCluster()
	if err != nil {
		return err
	}
	return a.runConsole(ctx, []clusterConfig{p}, console{recording: recording})
}
