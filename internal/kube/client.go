// Package kube talks to the API server: clients, informers, the state of the link, Leases and
// port-forwards.
package kube

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc"
	"k8s.io/client-go/rest"

	"github.com/ballast-ops/ballast/internal/state"
)

// FieldManager names ballast in the objects that it writes.
const FieldManager = "ballast"

// ManagedByLabel, with the value FieldManager, marks what ballast created.
const ManagedByLabel = "app.kubernetes.io/managed-by"

// ErrReadOnly is the answer to every write under --readonly.
var ErrReadOnly = errors.New("ballast is read-only here; drop --readonly, or the readonly key of the config file, to write")

// Client holds the clients for one context. They share their connections.
type Client struct {
	kubernetes.Interface
	Dynamic  dynamic.Interface
	Metadata metadata.Interface
	// Config is for connections of their own, such as port-forwards.
	Config  *rest.Config
	Context string
	Link    *Link

	crdOwners sync.Map
}

// Connect builds the clients. It sends nothing.
func Connect(target *Target, readOnly bool, log *slog.Logger) (*Client, error) {
	config := rest.CopyConfig(target.Config)
	link := newLink(WithoutLogin(config.Host))
	// The server's own fairness rules apply; a client-side limit would delay Lease renewals.
	config.QPS = -1
	// A client-wide timeout would cut watches, so requests get theirs from the transport.
	timeout := config.Timeout
	config.Timeout = 0
	config.UserAgent = FieldManager
	config.WarningHandler = warningLogger{log}
	config.Dial = link.dialer.DialContext
	anonymous, anonymousErr := kubernetes.NewForConfig(rest.AnonymousClientConfig(config))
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
	if err := errors.Join(anonymousErr, errors.Join(errs[:]...)); err != nil {
		return nil, fmt.Errorf("cannot build a client for context %q: %w", target.Context, err)
	}
	link.server, link.anonymous = client.Discovery().RESTClient(), anonymous.Discovery().RESTClient()
	return client, nil
}

type warningLogger struct{ log *slog.Logger }

func (w warningLogger) HandleWarningHeader(_ int, _, text string) {
	w.log.Debug("API server warning", "text", state.Sanitize(text))
}
