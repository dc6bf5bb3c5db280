// Package kube talks to the API server: clients, informers, the state of the link, Leases and
// port-forwards.
package kube

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/ballast-ops/ballast/internal/state"
)

// FieldManager names ballast in the objects that it writes.
const FieldManager = "ballast"

// ManagedByLabel, with the value FieldManager, marks what ballast created.
const ManagedByLabel = "app.kubernetes.io/managed-by"

// ErrReadOnly is the answer to every write under --readonly.
var ErrReadOnly = errors.New("ballast is read-only here; drop --readonly, or the readonly key of the config file, to write")

// Target is a context of the kubeconfig, resolved but not yet dialled.
type Target struct {
	Config  *rest.Config
	Context string
	// Namespace is the context's own.
	Namespace string
	// Contexts lists all contexts of the kubeconfig.
	Contexts []string
	// RedisDial is what the context's "ballast.ops" extension asks for, as the sandbox's does.
	RedisDial string
	// PluginFailure, if set, says better than client-go why the credential plugin failed.
	PluginFailure func() error
	user          string
}

// Resolve reads the kubeconfig as kubectl does. A non-empty context overrides the flags'.
func Resolve(flags *genericclioptions.ConfigFlags, context string) (*Target, error) {
	loader := flags.ToRawKubeConfigLoader()
	raw, err := loader.RawConfig()
	if err != nil {
		return nil, state.Refuse("cannot read the kubeconfig: %w; name a good one with --kubeconfig, or try `ballast demo`", err)
	}
	target := &Target{Context: raw.CurrentContext, Contexts: slices.Sorted(maps.Keys(raw.Contexts))}
	if *flags.Context != "" {
		target.Context = *flags.Context
	}
	if context != "" && context != target.Context {
		// Flags such as --server and --token belong to the first context and must not follow.
		target.Context = context
		loader = clientcmd.NewNonInteractiveClientConfig(raw, context, &clientcmd.ConfigOverrides{}, loader.ConfigAccess())
	}
	entry, known := raw.Contexts[target.Context]
	if err := checkContext(target, known, *flags.APIServer); err != nil {
		return nil, err
	}
	if target.Config, err = loader.ClientConfig(); err == nil {
		target.Namespace, _, err = loader.Namespace()
	}
	if err != nil {
		return nil, state.Refuse("context %q is not usable: %w; fix the kubeconfig or choose another with --context", target.Context, err)
	}
	if known {
		target.user, target.RedisDial = entry.AuthInfo, redisDialOf(entry)
		followToken(target, loader.ConfigAccess())
	} else {
		target.Context = strings.TrimPrefix(target.Config.Host, "https://")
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
		return state.Refuse("the kubeconfig has no current context: pass --context with one of %s", state.Some(target.Contexts, 8))
	}
	return state.Refuse("context %q is not in the kubeconfig: pass --context with one of %s", target.Context, state.Some(target.Contexts, 8))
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

// Client holds the clients for one context. They share their connections.
type Client struct {
	kubernetes.Interface
	Dynamic  dynamic.Interface
	Metadata metadata.Interface
	// Config is for connections of their own, such as port-forwards.
	Config  *rest.Config
	Context string
	Link    *Link
}

// Connect builds the clients. It sends nothing.
func Connect(target *Target, readOnly bool, log *slog.Logger) (*Client, error) {
	config := rest.CopyConfig(target.Config)
	link := newLink(config.Host)
	// The server's own fairness rules apply; a client-side limit would delay Lease renewals.
	config.QPS = -1
	// A client-wide timeout would cut watches, so requests get theirs from the transport.
	timeout := config.Timeout
	config.Timeout = 0
	config.UserAgent = FieldManager
	config.WarningHandler = warningLogger{log}
	config.Dial = link.dial
	stranger, strangerErr := kubernetes.NewForConfig(rest.AnonymousClientConfig(config))
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return &guardedTransport{next: next, link: link, readOnly: readOnly, timeout: timeout}
	})
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, state.Refuse("context %q is not usable: %w; fix the kubeconfig or choose another with --context", target.Context, err)
	}
	if target.PluginFailure != nil {
		httpClient.Transport = pluginTransport{httpClient.Transport, target.PluginFailure}
	}
	client := &Client{Config: config, Context: target.Context, Link: link}
	var errs [3]error
	client.Interface, errs[0] = kubernetes.NewForConfigAndClient(config, httpClient)
	client.Dynamic, errs[1] = dynamic.NewForConfigAndClient(config, httpClient)
	client.Metadata, errs[2] = metadata.NewForConfigAndClient(config, httpClient)
	if err := errors.Join(strangerErr, errors.Join(errs[:]...)); err != nil {
		return nil, fmt.Errorf("cannot build a client for context %q: %w", target.Context, err)
	}
	link.server, link.stranger = client.Discovery().RESTClient(), stranger.Discovery().RESTClient()
	return client, nil
}

type warningLogger struct{ log *slog.Logger }

func (w warningLogger) HandleWarningHeader(_ int, _, text string) {
	w.log.Debug("API server warning", "text", state.Clean(text))
}
