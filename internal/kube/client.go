// Package kube talks to the API server: clients, informers, the state of the link, Leases and
// port-forwards.
package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	link := newLink(WithoutLogin(config.Host), cmp.Or(target.LinkTimeout, DefaultLinkTimeout))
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

// CreateEvent writes an Event at once, since client-go's recorder loses them when a command exits.
// The caller's record is elsewhere too, so an Event that cannot be written is dropped.
func (c *Client) CreateEvent(ctx context.Context, about corev1.ObjectReference, eventType, reason, message string) {
	now := metav1.Now()
	_, _ = c.CoreV1().Events(about.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: about.Name[:min(len(about.Name), 50)] + "-"},
		InvolvedObject: about, Type: eventType, Reason: reason, Message: message,
		Count: 1, FirstTimestamp: now, LastTimestamp: now, Source: corev1.EventSource{Component: FieldManager},
	}, metav1.CreateOptions{FieldManager: FieldManager})
}

// ReferenceTo names a target for an Event. `kubectl describe` finds Events by the UID, so that is read live.
func (c *Client) ReferenceTo(ctx context.Context, target state.Ref) corev1.ObjectReference {
	resource := ResourceOf(target.Kind)
	about := corev1.ObjectReference{APIVersion: resource.GroupVersion().String(), Kind: apiKinds[target.Kind], Namespace: target.Namespace, Name: target.Name}
	if live, err := c.Metadata.Resource(resource).Namespace(target.Namespace).Get(ctx, target.Name, metav1.GetOptions{}); err == nil {
		about.UID = live.UID
	}
	return about
}
