package cmd

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/ballast-ops/ballast/controllers"
	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/controllers/volumes/ebs"
	"github.com/ballast-ops/ballast/controllers/volumes/modifier"
	"github.com/ballast-ops/ballast/internal/config"
	"github.com/ballast-ops/ballast/internal/credential"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// app holds what all commands share.
type app struct {
	actions       []action.Action
	kubeFlags     *genericclioptions.ConfigFlags
	allNamespaces bool
	allContexts   bool
	configPath    string
	// at is the past moment to show. A recording's is read against the recording's end, so it waits in replayAt.
	at       moment
	replayAt string

	// parsed is true once the command line has been accepted.
	parsed bool
	flags  *pflag.FlagSet
	file   *config.File
	// log is that of the last engine. All of them write to logOut. mu guards both.
	mu     sync.Mutex
	log    *slog.Logger
	logOut io.Writer
	// hints are those of the cluster that the flags name, once it is known.
	hints state.Hints

	plugins *credential.Manager
}

func newApp() *app {
	flags := genericclioptions.NewConfigFlags(false)
	flags.CacheDir = nil
	return &app{actions: controllers.Actions(), kubeFlags: flags, plugins: credential.NewManager()}
}

func (a *app) addFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	a.kubeFlags.AddFlags(flags)
	flags.VisitAll(func(flag *pflag.Flag) {
		// All of kubectl's connection flags work; help lists only the common ones.
		flag.Hidden = !slices.Contains([]string{"kubeconfig", "context", "namespace"}, flag.Name)
	})
	flags.Lookup("namespace").Usage = "namespace, or several with commas (default: the context's)"
	flags.Lookup("kubeconfig").Usage = "kubeconfig file; kubectl's other connection flags, such as --as, work too"
	flags.Lookup("context").Usage = "kubeconfig context"
	flags.BoolVarP(&a.allNamespaces, "all-namespaces", "A", false, "every namespace")
	flags.StringVar(&a.configPath, "config", "", "config file (default $XDG_CONFIG_HOME/ballast/config.yaml)")
	new(config.Options).Flags().VisitAll(func(flag *pflag.Flag) {
		if !slices.Contains(screenFlags, flag.Name) {
			flags.AddFlag(flag)
		}
	})
	addScreenFlags(root)
	a.addAllContexts(root)
	root.Flags().Var(&a.at, "at", "open the console on a past time, such as 20m or 03:12")
}

// screenFlags belong to the commands that open the console or run headless.
var screenFlags = []string{"view", "theme", "ascii", "no-ui", "listen", "adopt"}

func addScreenFlags(command *cobra.Command) {
	settings := new(config.Options).Flags()
	for _, name := range screenFlags {
		command.Flags().AddFlag(settings.Lookup(name))
	}
}

func (a *app) loadConfig(flags *pflag.FlagSet) (err error) {
	a.flags = flags
	a.file, err = config.Load(a.configPath)
	return err
}

// clusterConfig is a context with its settings and namespaces. target is nil when there is no cluster.
type clusterConfig struct {
	target  *kube.Target
	options config.Options
	scope   kube.Scope
	plugin  *credential.Plugin
	// warning is about the config file.
	warning string
	hints   state.Hints
	// context is set for one of several, and unusable then says why it has no target.
	context  string
	unusable error
}

// resolveCluster resolves the context and namespaces that the flags name.
func (a *app) resolveCluster() (clusterConfig, error) {
	if several, err := a.severalContexts(); err != nil || len(several) > 0 {
		return clusterConfig{}, cmp.Or(err, state.Refuse("this command works on exactly one context; name one with --context"))
	}
	p, err := a.resolve("", *a.kubeFlags.Namespace, a.allNamespaces)
	a.hints = p.hints
	return p, err
}

func (a *app) resolve(context, namespaces string, all bool) (clusterConfig, error) {
	// The -n flag may be a list, which the kubeconfig loader must not see.
	given := a.kubeFlags.Namespace
	a.kubeFlags.Namespace = new(string)
	target, err := kube.Resolve(a.kubeFlags, context)
	a.kubeFlags.Namespace = given
	if err != nil {
		return clusterConfig{}, err
	}
	options, err := a.file.Resolve(target.Context, a.flags)
	if err != nil {
		return clusterConfig{}, err
	}
	target.LinkTimeout = options.LinkTimeout
	if options.RedisDial == "auto" {
		options.RedisDial = "port-forward"
		if target.RedisDial == "direct" || len(target.Contexts) == 0 && kube.InCluster() {
			options.RedisDial = "direct"
		}
	}
	p := clusterConfig{target: target, options: options, scope: kube.Scope{Home: target.Namespace}}
	warning, readOnly := a.file.UnknownContexts(target.Context, target.Contexts)
	p.warning = state.Sanitize(warning)
	p.options.ReadOnly = options.ReadOnly || readOnly && !a.flags.Changed("readonly")
	p.plugin = a.plugins.Adopt(target.Config)
	if p.plugin != nil {
		target.PluginFailure = p.plugin.Failure
	}
	for word := range strings.SplitSeq(cmp.Or(namespaces, target.Namespace), ",") {
		namespace := strings.TrimSpace(word)
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			return clusterConfig{}, state.Refuse("%q is not a namespace's name: use lower-case letters, digits and -, with commas between names", namespace)
		}
		if !all && !slices.Contains(p.scope.Namespaces, namespace) {
			p.scope.Namespaces = append(p.scope.Namespaces, namespace)
		}
	}
	p.hints = a.hintsFor(target)
	return p, nil
}

// withoutCluster is for a Redis given by address.
func (a *app) withoutCluster() (clusterConfig, error) {
	options, err := a.file.Resolve("", a.flags)
	return clusterConfig{options: options}, err
}

func (a *app) engine(p clusterConfig, process state.Process) (*controllers.Engine, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.logOut == nil {
		a.logOut = openLog(p.options, process)
		quietLibraries()
	}
	a.log = newLogger(a.logOut, p.options.LogFormat, p.hints)
	switch {
	case p.warning == "" || process == state.ConsoleProcess: // the console shows it
	case process.Unattended:
		a.log.Warn("config", "reason", p.warning)
	default:
		fmt.Fprintln(os.Stderr, "warning:", p.warning)
	}
	p.options.Process = process
	return controllers.New(p.target, p.scope, p.options.Settings, modifier.ByProvisioner{ebs.Provisioner: ebs.Open}, a.log)
}

// hintsFor repeats what chose the cluster. The flags that override a context do not follow :ctx.
func (a *app) hintsFor(target *kube.Target) (hints state.Hints) {
	repeat := func(name string) {
		if a.flags.Changed(name) {
			value := a.flags.Lookup(name).Value.String()
			if name == "server" {
				value = kube.WithoutLogin(value)
			}
			hints.Flags += " --" + name + " " + state.ShellWord(state.Sanitize(value))
		}
	}
	repeat("kubeconfig")
	if slices.Contains(target.Contexts, target.Context) {
		hints.Flags += " --context " + state.ShellWord(state.Sanitize(target.Context))
	}
	if !target.Switched {
		repeat("cluster")
		repeat("server")
	}
	return hints
}
