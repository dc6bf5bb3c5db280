// Package config merges the settings that are at once flags, BALLAST_ variables and keys of the
// config file.
package config

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/pflag"

	"github.com/ballast-ops/ballast/internal/state"
)

// Options are the merged settings for one context.
type Options struct {
	state.Settings
	View      string
	Theme     string
	ASCII     bool
	NoUI      bool
	LogFormat string
	// Keys rebinds the console's actions.
	Keys map[string][]string
}

// Flags declares the settings as flags that write to o.
func (o *Options) Flags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("settings", pflag.ContinueOnError)
	flags.BoolVar(&o.ReadOnly, "readonly", false, "refuse every write")
	flags.StringVar(&o.StateDir, "state-dir", "", "folder for the mirror, logs and what you have confirmed (default $XDG_STATE_HOME/ballast)")
	o.MirrorSize, o.MirrorRetention = 256<<20, 7*24*time.Hour
	flags.Var((*byteSize)(&o.MirrorSize), "mirror-size", "largest size of each cluster's offline mirror; 0 keeps none")
	flags.Var((*lifetime)(&o.MirrorRetention), "mirror-retention", "how long the mirror keeps its history, and what is no longer read")
	o.HistorySize = 256 << 20
	flags.Var((*byteSize)(&o.HistorySize), "history-size", "largest size of the history beside each mirror; 0 keeps none")
	flags.Var(&choices{&o.Manage, state.Systems()}, "manage", "reconcile everything of these systems: "+strings.Join(state.Systems(), ","))
	flags.BoolVar(&o.Adopt, "adopt", false, "with --no-ui, continue other people's interrupted operations")
	flags.BoolVar(&o.AllowCrossNamespace, "allow-cross-namespace", false, "let an experiment reach pods in other namespaces")
	flags.StringVar(&o.ChaosImage, "chaos-image", "", "image with sh, nft, tc and stress-ng, for network, stress and container-kill faults")
	flags.StringVar(&o.PauseImage, "pause-image", "registry.k8s.io/pause:3.10", "image that pod-failure swaps in")
	flags.StringVar(&o.KubectlImage, "kubectl-image", "registry.k8s.io/kubectl:v1.34.3", "image of the Job that restores a paused pod if ballast is killed")
	flags.BoolVar(&o.AcceptStuckPause, "accept-stuck-pause", false, "pause a pod even where nothing would restore it if ballast were killed")
	flags.Var(Choice(&o.RedisDial, "auto", "direct", "port-forward", "off"), "redis-dial", "how to reach the pods of Redis and of every other database: auto, direct, port-forward, or off to read no login and connect to none")
	o.LinkTimeout, o.DatabaseTimeout = 10*time.Second, 3*time.Second
	flags.Var((*timeout)(&o.LinkTimeout), "link-timeout", "how long the API server may be silent before the link counts as down")
	flags.Var((*timeout)(&o.DatabaseTimeout), "database-timeout", "how long a database may be silent before it counts as hung; a slow link adds to it")
	views := lo.Map(state.Views(), func(view state.View, _ int) string { return string(view) })
	flags.Var(Choice(&o.View, views...), "view", "the console's first view: "+strings.Join(views, ", "))
	flags.StringVar(&o.Theme, "theme", "", "dark, light, mono, or the name of a file in the config folder's themes/")
	flags.BoolVar(&o.ASCII, "ascii", false, "draw with ASCII only, as happens anyway outside a UTF-8 locale")
	flags.BoolVar(&o.NoUI, "no-ui", false, "run the reconcilers with no screen")
	flags.StringVar(&o.Listen, "listen", "", "with --no-ui, serve /healthz, /readyz and /metrics on this address")
	flags.Var(Choice(&o.LogFormat, "text", "json"), "log-format", "text or json")
	return flags
}

// Resolve merges, weakest first: the file's top level, its section for the context, variables,
// and the flags that were given.
func (f *File) Resolve(context string, given *pflag.FlagSet) (Options, error) {
	options := Options{Keys: f.keys}
	flags := options.Flags()
	for _, setting := range slices.Concat(f.settings, f.contexts[context]) {
		_ = flags.Set(setting.name, setting.value) // Load has tried each
	}
	var err error
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := "BALLAST_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if from := given.Lookup(flag.Name); from != nil && from.Changed {
			_ = flag.Value.Set(from.Value.String()) // it was parsed once already
		} else if value := os.Getenv(variable); value != "" {
			if setErr := set(flag, value); setErr != nil {
				err = state.Refuse("%s: %w", variable, setErr)
			}
		}
	})
	options.RoleLabels = f.roleLabels
	if options.StateDir == "" {
		options.StateDir = xdg("XDG_STATE_HOME", ".local/state")
	} else if rest, ok := strings.CutPrefix(options.StateDir, "~/"); ok {
		options.StateDir = filepath.Join(home(), rest)
	}
	return options, err
}

// set also takes the words that YAML users write for true and false.
func set(flag *pflag.Flag, value string) error {
	if flag.Value.Type() != "bool" {
		return flag.Value.Set(value)
	}
	switch strings.ToLower(value) {
	case "true", "yes", "on", "1":
		return flag.Value.Set("true")
	case "false", "no", "off", "0":
		return flag.Value.Set("false")
	}
	return fmt.Errorf("%q is not true or false", value)
}

// Dir is the folder of the config file and of themes/.
func Dir() string { return xdg("XDG_CONFIG_HOME", ".config") }

func xdg(variable, fallback string) string {
	if dir := os.Getenv(variable); filepath.IsAbs(dir) {
		return filepath.Join(dir, "ballast")
	}
	return filepath.Join(home(), fallback, "ballast")
}

func home() string {
	if dir, err := os.UserHomeDir(); err == nil {
		return dir
	}
	return filepath.Join(os.TempDir(), fmt.Sprintf("ballast-user-%d", os.Getuid()))
}
