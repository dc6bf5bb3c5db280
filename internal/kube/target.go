package kube

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/yamlfile"
)

// Target is a context of the kubeconfig, resolved but not yet dialled.
type Target struct {
	Config  *rest.Config
	Context string
	// Switched is true for another context than the one that the flags choose.
	Switched bool
	// Namespace is the context's own.
	Namespace string
	// Contexts lists all contexts of the kubeconfig.
	Contexts []string
	// LinkTimeout replaces DefaultLinkTimeout.
	LinkTimeout time.Duration
	// RedisDial is what the context's "ballast.ops" extension asks for, as the sandbox's does.
	RedisDial string
	// PluginFailure, if set, says better than client-go why the credential plugin failed.
	PluginFailure func() error
	user          string
}

// Resolve reads the kubeconfig as kubectl does. A non-empty context overrides the flags'.
func Resolve(flags *genericclioptions.ConfigFlags, context string) (*Target, error) {
	loader := flags.ToRawKubeConfigLoader()
	raw, err := ReadKubeconfig(loader)
	if err != nil {
		return nil, state.Refuse("cannot read the kubeconfig: %w; name a good one with --kubeconfig, or try `ballast demo`", err)
	}
	target := &Target{Context: raw.CurrentContext, Contexts: slices.Sorted(maps.Keys(raw.Contexts))}
	if *flags.Context != "" {
		target.Context = *flags.Context
	}
	server, cluster := *flags.APIServer, *flags.ClusterName
	if context != "" && context != target.Context {
		// Flags such as --server and --token belong to the first context and must not follow.
		target.Context, target.Switched = context, true
		server, cluster = "", ""
		loader = clientcmd.NewNonInteractiveClientConfig(raw, context, &clientcmd.ConfigOverrides{}, loader.ConfigAccess())
	}
	entry, known := raw.Contexts[target.Context]
	if err := checkContext(target, known, server); err != nil {
		return nil, err
	}
	if known && server == "" {
		if err := checkCluster(raw, target.Context, cmp.Or(cluster, entry.Cluster)); err != nil {
			return nil, err
		}
	}
	if target.Config, err = loader.ClientConfig(); err == nil {
		target.Namespace, _, err = loader.Namespace()
	}
	if err = checkAddresses(target.Config, err); err != nil {
		return nil, state.Refuse("context %q is not usable: %w; fix the kubeconfig or choose another with --context", target.Context, err)
	}
	if known {
		target.user, target.RedisDial = entry.AuthInfo, redisDialOf(entry)
		followToken(target, loader.ConfigAccess())
	} else {
		target.Context = strings.TrimPrefix(WithoutLogin(target.Config.Host), "https://")
	}
	return target, nil
}

func checkContext(target *Target, known bool, server string) error {
	switch {
	case known, target.Context == "" && (server != "" || InCluster()):
		return nil
	case len(target.Contexts) == 0:
		return state.Refuse("no kubeconfig found: set KUBECONFIG or pass --kubeconfig, or try `ballast demo`, which needs no cluster")
	case target.Context == "":
		return state.Refuse("the kubeconfig has no current context: pass --context with one of %s", state.JoinMax(target.Contexts, 8))
	}
	return state.Refuse("context %q is not in the kubeconfig: pass --context with one of %s", target.Context, state.JoinMax(target.Contexts, 8))
}

// checkCluster refuses what client-go would take for http://localhost:8080.
func checkCluster(config clientcmdapi.Config, context, name string) error {
	const next = "fix the kubeconfig or choose another with --context"
	switch cluster := config.Clusters[name]; {
	case name == "" && InCluster():
		return nil
	case name == "":
		return state.Refuse("context %q names no cluster: %s", context, next)
	case cluster == nil:
		return state.Refuse("context %q names the cluster %q, which is not in the kubeconfig: %s", context, name, next)
	case cluster.Server == "":
		return state.Refuse("context %q names the cluster %q, which has no server: %s", context, name, next)
	}
	return nil
}

// WithoutLogin drops the user and password of a server's address, which may lack its scheme.
func WithoutLogin(server string) string {
	at := strings.LastIndexByte(server, '@')
	if scheme, _, found := strings.Cut(server[:max(at, 0)], "://"); found {
		return scheme + "://" + server[at+1:]
	}
	return server[at+1:]
}

// InCluster reports whether this process runs in a pod with a service account.
func InCluster() bool {
	_, err := rest.InClusterConfig()
	return err == nil
}

func redisDialOf(context *clientcmdapi.Context) string {
	var settings struct {
		RedisDial string `json:"redisDial"`
	}
	if extension, ok := context.Extensions["ballast.ops"].(*runtime.Unknown); ok {
		_ = json.Unmarshal(extension.Raw, &settings) // an unreadable extension asks for nothing
	}
	return settings.RedisDial
}

// ID tells one cluster and user from another, for the state folder.
func (t *Target) ID() string {
	sum := sha256.Sum256([]byte(t.Config.Host + "\x00" + t.user + "\x00" + t.Config.Impersonate.UserName))
	return hex.EncodeToString(sum[:8])
}

// HasPlugin reports whether a program supplies the credentials.
func (t *Target) HasPlugin() bool { return t.Config.ExecProvider != nil }

// KeepPluginOffStdin stops a credential plugin from reading the keyboard, also for clients that
// exist already.
func (t *Target) KeepPluginOffStdin() {
	if plugin := t.Config.ExecProvider; plugin != nil && plugin.InteractiveMode != clientcmdapi.NeverExecInteractiveMode {
		plugin.StdinUnavailable, plugin.StdinUnavailableMessage = true, "the console has the keyboard"
	}
}

// repeatsValue matches the errors of client-go's YAML reader that quote a value.
var repeatsValue = regexp.MustCompile(`(?s)(yaml: (cannot decode|invalid map key|unmarshal errors)|unsupported map key).*`)

// ReadKubeconfig loads the kubeconfig in bounded memory, and with errors that repeat no password.
func ReadKubeconfig(loader clientcmd.ClientConfig) (clientcmdapi.Config, error) {
	for _, path := range loader.ConfigAccess().GetLoadingPrecedence() {
		// A pipe can be read only once.
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			continue
		}
		text, _ := os.ReadFile(path) // the loader reports a file that cannot be read
		if err := yamlfile.CheckAliases(text); err != nil {
			return clientcmdapi.Config{}, fmt.Errorf("%s: %w", path, err)
		}
	}
	config, err := loader.RawConfig()
	if err != nil && repeatsValue.MatchString(err.Error()) {
		err = errors.New(repeatsValue.ReplaceAllString(err.Error(), "a key or value is not text, so put those that begin with !, {, [ or ~ in quotes"))
	}
	return config, err
}

// checkAddresses words the errors for a bad server or proxy itself, since client-go's repeat the
// whole URL. loading is the error that came with config.
func checkAddresses(config *rest.Config, loading error) error {
	const escape = "with signs in a password written as %XX"
	switch {
	case loading != nil && strings.Contains(loading.Error(), "'proxy-url'"):
		return fmt.Errorf("its proxy-url is not an http, https or socks5 URL, %s", escape)
	case loading != nil:
		return loading
	}
	if _, _, err := rest.DefaultServerUrlFor(config); err != nil {
		return fmt.Errorf("its server %q is not a URL, %s", WithoutLogin(config.Host), escape)
	}
	return nil
}
