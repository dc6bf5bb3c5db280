package cmd

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ballast-ops/ballast/controllers/crds"
	"github.com/ballast-ops/ballast/internal/sandbox"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
	"github.com/ballast-ops/ballast/keymap"
)

// pastExperiment is really run while the demo starts, so that the Chaos view has a finished one.
const pastExperiment = `
apiVersion: chaos-mesh.org/v1alpha1
kind: PodChaos
metadata: {name: archive-rehearsal}
spec:
  action: pod-kill
  mode: all
  selector: {pods: {shop: [archive-1]}}
`

func (a *app) demoCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "demo",
		Short: "Start a throwaway cluster on this machine and open the console on it",
		Long: `Starts a real API server and real Redis servers on loopback, with a small scene, and opens
the console on it. It needs Linux but no root, installs its programs into your cache the first
time, and leaves nothing else behind. Your kubeconfig is not touched.`,
		Example: "  ballast demo\n  ballast demo --no-ui   # prints the variables that point kubectl and ballast at it",
		Args:    cobra.NoArgs,
		RunE:    func(command *cobra.Command, _ []string) error { return a.runDemo(command.Context(), runtime.GOOS) },
	}
	addScreenFlags(command)
	return command
}

func (a *app) runDemo(ctx context.Context, system string) error {
	if err := sandbox.RunsOn(system); err != nil {
		return state.Refuse("cannot start the demo: %w", err)
	}
	settings, err := a.withoutCluster()
	if err != nil {
		return err
	}
	if !settings.options.NoUI {
		if err := needTerminal(); err != nil {
			return err
		}
	}
	quietLibraries()
	say := func(line string) { fmt.Fprintln(os.Stderr, state.Sanitize(line)) }
	box, err := sandbox.Start(ctx, sandbox.Options{Progress: say})
	if err != nil {
		return err
	}
	defer box.Stop()
	if err := box.Seed(ctx); err != nil {
		return err
	}
	p, err := a.enterSandbox(box)
	if err == nil {
		err = a.seedDemo(ctx, p)
	}
	if err != nil {
		return err
	}
	if p.options.NoUI {
		return a.runHeadless(ctx, p, func() {
			fmt.Printf("export KUBECONFIG=%s\nexport BALLAST_STATE_DIR=%s\n", state.ShellWord(box.Kubeconfig()), state.ShellWord(p.options.StateDir))
			say("The sandbox is up. Paste those lines into another shell; Ctrl-C here removes it.")
		})
	}
	keys, _ := keymap.New(a.actions, p.options.Keys) // The console refuses bad bindings.
	welcome := fmt.Sprintf("Try it: %s fails a primary, %s recovers, %s restarts, %s grows volumes", keys.Key("apply"), keys.Key("recover"), keys.Key("restart"), keys.Key("resize"))
	extras := console{selectRow: sandbox.SceneNamespace + "/carts", welcome: welcome + "."}
	if !box.HasRedis() {
		extras = console{selectRow: sandbox.SceneNamespace + "/orders-db", welcome: welcome + ". For Redis, install redis-server."}
	}
	return a.runRoot(ctx, extras)
}

// enterSandbox points every setting that could reach elsewhere at the sandbox.
func (a *app) enterSandbox(box *sandbox.Sandbox) (clusterConfig, error) {
	a.kubeFlags = newApp().kubeFlags
	a.file.DropContexts()
	a.kubeFlags.KubeConfig = new(box.Kubeconfig())
	overrides := map[string]string{"state-dir": filepath.Join(box.Dir(), "state"), "redis-dial": "direct"}
	for name, value := range map[string]string{"manage": strings.Join(state.Systems(), ","), "readonly": "false"} {
		if !a.flags.Changed(name) {
			overrides[name] = value
		}
	}
	for name, value := range overrides {
		if err := a.flags.Set(name, value); err != nil {
			return clusterConfig{}, err
		}
	}
	return a.resolveCluster()
}

func (a *app) seedDemo(ctx context.Context, p clusterConfig) error {
	p.options.ReadOnly, p.options.Manage = false, []string{state.SystemRoles}
	defer func() { a.logOut = nil }() // the log of what follows may go elsewhere
	engine, err := a.engine(p, state.ConsoleProcess)
	if err != nil {
		return err
	}
	defer engine.Stop()
	for _, request := range []state.Request{
		crds.InstallRequest{},
		state.ApplyRequest{Namespace: sandbox.SceneNamespace, Manifests: []state.Manifest{{Source: "demo", Text: []byte(pastExperiment)}}},
	} {
		proposal, err := engine.Plan(ctx, request)
		if err == nil {
			_, err = proposal.Execute(ctx, func(state.Progress) {})
		}
		if err != nil {
			return fmt.Errorf("cannot set up the demo: %s: %w", request.Command(), err)
		}
	}
	// The first frame should not show the labels and the killed pod still on their way.
	engine.Watch()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	unsettled := func(f state.Finding) bool {
		return f.Check != "writes-refused" && (f.Severity == state.Problem || f.Check == "member-down")
	}
	for engine.Settle(ctx) == nil && slices.ContainsFunc(engine.Store().Findings.All(), unsettled) && worker.Sleep(ctx, 50*time.Millisecond) == nil {
	}
	return nil
}
