// Package cmd is the command line: it parses flags, builds an engine, and hands it to the console,
// the headless loop or one subcommand.
package cmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ballast-ops/ballast/internal/credential"
	"github.com/ballast-ops/ballast/internal/earlyterm"
	"github.com/ballast-ops/ballast/internal/state"
)

const (
	exitFailed    = 1
	exitRefused   = 2
	exitUnchecked = 3
)

// errReported ends a command with exit code 1 when it has already said why.
var errReported = errors.New("reported")

// errUnchecked ends a command with exit code 3.
var errUnchecked = errors.New("unchecked")

// Main runs the program and gives its exit code.
func Main(args []string) int {
	earlyterm.Restore()
	if os.Getenv("GOGC") == "" {
		// A bastion's memory is shared, and after the first list there is little garbage to collect.
		debug.SetGCPercent(50)
	}
	ctx, stop := withSignals()
	defer stop()

	// client-go runs the relay in a plugin's place. Its parent reports any failure.
	if len(args) == 3 && args[1] == credential.RelayCommand {
		if credential.Relay(args[2], os.Stdout) != nil {
			return exitFailed
		}
		return 0
	}
	a := newApp()
	defer a.plugins.Close()
	context.AfterFunc(ctx, func() {
		// After Ctrl-C the user is still there, and may have to log in for a fault to be recovered.
		if !errors.Is(context.Cause(ctx), state.ErrStoppedByUser) {
			a.plugins.BeginExit()
		}
	})
	root := a.rootCommand()
	if strings.HasPrefix(filepath.Base(args[0]), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl ballast"}
	}
	root.SetArgs(completionArgs(args))
	command, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errReported):
		return exitFailed
	case errors.Is(err, errUnchecked):
		return exitUnchecked
	case !a.parsed:
		err = state.Refuse("%s; see `%s --help`", strings.Join(strings.Fields(err.Error()), " "), command.CommandPath())
	}
	fmt.Fprintln(os.Stderr, "ballast:", a.hints.Text(state.ErrorText(err)))
	if state.IsRefusal(err) {
		return exitRefused
	}
	return exitFailed
}

// withSignals ends the context at the first signal, and the process at the third.
func withSignals() (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 3)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	go func() {
		interrupts := 0
		for received := range signals {
			switch received {
			case os.Interrupt:
				cancel(state.ErrStoppedByUser)
				interrupts++
				if interrupts == 3 {
					os.Exit(exitFailed)
				}
			case syscall.SIGPIPE:
				// A closed socket raises it too. Catching it keeps a closed stdout from killing us mid-fault.
			default:
				cancel(fmt.Errorf("stopped by a signal (%s)", received))
			}
		}
	}()
	return ctx, func() { signal.Stop(signals); close(signals); cancel(nil) }
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "ballast",
		Short: "An operations console for databases on Kubernetes",
		Long: `ballast shows which pod is the primary, which faults are injected, which volumes are changing and
which master has each Redis slot, and fixes them from the keyboard. With no command it opens the console.`,
		Example: `  ballast demo                  # try it on a throwaway cluster
  ballast -n shop --view redis  # the console
  ballast --no-ui --listen :8080`,
		Version:       version(),
		SilenceErrors: true, SilenceUsage: true,
		PersistentPreRunE: func(command *cobra.Command, _ []string) error {
			if err := errors.Join(command.ValidateRequiredFlags(), command.ValidateFlagGroups()); err != nil {
				return err
			}
			a.parsed = true
			return a.loadConfig(command.Flags())
		},
		RunE: func(command *cobra.Command, _ []string) error { return a.runRoot(command.Context(), console{}) },
	}
	a.addFlags(root)
	root.AddCommand(a.demoCommand(), a.getCommand(), a.checkCommand(), a.reportCommand(), a.replayCommand(), a.probeCommand(), a.serveCommand(), versionCommand())
	for _, declared := range a.actions {
		if declared.Subcommand != nil {
			root.AddCommand(a.actionCommand(declared))
		}
	}
	a.addCompletion(root)
	return root
}

// commit is set by `make dist`, for builds that carry no VCS stamp.
var commit string

func version() string {
	release, revision := "(devel)", commit
	if info, ok := debug.ReadBuildInfo(); ok {
		release = cmp.Or(info.Main.Version, release)
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" && revision == "" {
				revision = setting.Value
			}
		}
	}
	if revision == "" {
		return release
	}
	return release + " commit " + revision
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version and commit", Example: "  ballast version", Args: cobra.NoArgs,
		// It works even when the config file does not.
		PersistentPreRun: func(*cobra.Command, []string) {},
		Run: func(*cobra.Command, []string) {
			fmt.Printf("ballast %s %s %s/%s\n", version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}
