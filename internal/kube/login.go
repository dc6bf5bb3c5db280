package kube

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/tools/clientcmd"
)

// followToken makes a target take up the token that a login in another terminal has written.
// A token that came from a flag is left alone.
func followToken(target *Target, files clientcmd.ConfigAccess) {
	context, user, host := target.Context, target.user, target.Config.Host
	read := func() string {
		config, err := files.GetStartingConfig()
		if err != nil {
			return ""
		}
		// A token that is now meant for another server must not be sent to this one.
		entry, login := config.Contexts[context], config.AuthInfos[user]
		if entry == nil || login == nil || entry.AuthInfo != user || config.Clusters[entry.Cluster] == nil || config.Clusters[entry.Cluster].Server != host {
			return ""
		}
		if text, err := os.ReadFile(login.TokenFile); err == nil {
			return strings.TrimSpace(string(text))
		}
		return login.Token
	}
	if token := strings.TrimSpace(target.Config.BearerToken); token != "" && token == read() {
		renewed := &renewedToken{read: read}
		target.Config.Wrap(func(next http.RoundTripper) http.RoundTripper { return tokenTransport{next, renewed} })
	}
}

// renewedToken is empty until the server has rejected the first one.
type renewedToken struct {
	read func() string

	mu     sync.Mutex
	token  string
	readAt time.Time
}

func (r *renewedToken) get() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.token
}

func (r *renewedToken) reread() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.readAt) > 400*time.Millisecond {
		r.token, r.readAt = r.read(), time.Now()
	}
}

type tokenTransport struct {
	next    http.RoundTripper
	renewed *renewedToken
}

func (t tokenTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if token := t.renewed.get(); token != "" {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := t.next.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusUnauthorized {
		t.renewed.reread()
	}
	return response, err
}

// WrappedRoundTripper lets client-go reach the transport's TLS settings and idle connections.
func (t tokenTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

// pluginTransport says why the credential plugin failed, where client-go saw only its relay fail.
type pluginTransport struct {
	next    http.RoundTripper
	failure func() error
}

func (t pluginTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err != nil && strings.HasPrefix(err.Error(), "getting credentials") {
		if failure := t.failure(); failure != nil {
			err = fmt.Errorf("getting credentials: %w", failure)
		}
	}
	return response, err
}

// WrappedRoundTripper lets client-go reach the transport's TLS settings and idle connections.
func (t pluginTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

// pluginFailed goes by the text, since client-go gives this error no type.
func pluginFailed(err error) bool {
	return err != nil && strings.Contains(err.Error(), "getting credentials")
}
