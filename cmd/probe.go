package cmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ballast-ops/ballast/internal/state"
)

func (a *app) probeCommand() *cobra.Command {
	var pod string
	var every, limit time.Duration
	command := &cobra.Command{
		Use:   "probe -- COMMAND [ARG...]",
		Short: "Run as a sidecar, and report a command's output as this pod's role",
		Long: `Runs the command again and again, with no shell, and reports the first line of its output as
an Event whenever that changes. A command that fails reports nothing. The roles reconciler
turns the Events into labels on StatefulSets annotated ballast.ops/roles.`,
		Example: "  ballast probe -- redis-cli role",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name the command that prints this pod's role, as in `ballast probe -- redis-cli role`")
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error {
			if _, err := exec.LookPath(args[0]); err != nil {
				return state.Refuse("cannot run %q: %w; it must be in the sidecar's image", args[0], errors.Unwrap(err))
			} else if every < 50*time.Millisecond || limit <= 0 {
				return state.Refuse("--interval must be at least 50ms, and --timeout above 0")
			}
			p, err := a.resolveCluster()
			if err != nil {
				return err
			}
			namespace, err := state.OnlyNamespace(p.scope.Namespaces)
			if err != nil {
				return err
			}
			host, _ := os.Hostname()
			ref, err := state.ParseRef("pod/"+cmp.Or(pod, os.Getenv("POD_NAME"), host), namespace, state.KindPod)
			if err != nil {
				return err
			}
			engine, err := a.engine(p, state.HeadlessProcess)
			if err != nil {
				return err
			}
			defer engine.Stop()
			return engine.Probe(command.Context(), state.Name{Namespace: ref.Namespace, Name: ref.Name}, every, func(ctx context.Context) (string, error) {
				return firstLine(ctx, args, limit)
			})
		},
	}
	command.Flags().SetInterspersed(false)
	command.Flags().StringVar(&pod, "pod", "", "this pod's name (default $POD_NAME, else the host name)")
	command.Flags().DurationVar(&every, "interval", time.Second, "time between runs")
	command.Flags().DurationVar(&limit, "timeout", 5*time.Second, "time after which a run counts as failed")
	return command
}

// firstLine keeps the command's arguments and standard error out of its errors: they may hold a password.
func firstLine(ctx context.Context, args []string, limit time.Duration) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	run := exec.CommandContext(ctx, args[0], args[1:]...)
	run.WaitDelay = time.Second
	output, err := run.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", args[0], err)
	}
	line, _, _ := strings.Cut(strings.TrimSpace(string(output)), "\n")
	return line, nil
}
