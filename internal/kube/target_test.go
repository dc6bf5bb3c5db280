package kube

import (
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/ballast-ops/ballast/internal/state"
)

func resolve(t *testing.T, kubeconfig, context string) (*Target, error) {
	flags := genericclioptions.NewConfigFlags(false)
	flags.KubeConfig = new(filepath.Join(t.TempDir(), "kubeconfig"))
	if err := os.WriteFile(*flags.KubeConfig, []byte(kubeconfig), 0o600); err != nil {
		t.Fatal(err)
	}
	return Resolve(flags, context)
}

// noDial fails the test for each request, and sends none.
type noDial struct{ t *testing.T }

func (n noDial) RoundTrip(request *http.Request) (*http.Response, error) {
	n.t.Errorf("it would ask %s", request.URL)
	return nil, errors.New("not sent")
}

func TestAContextWithNoClusterIsRefusedBeforeAnyDial(t *testing.T) {
	const kubeconfig = `{current-context: %s, clusters: [{name: empty, cluster: {}}, {name: good, cluster: {server: "https://127.0.0.1:1"}}], contexts: [
		{name: none, context: {namespace: shop}}, {name: missing, context: {cluster: gone}}, {name: blank, context: {cluster: empty}}, {name: good, context: {cluster: good}}]}`
	for context, want := range map[string]string{"none": "names no cluster", "missing": `"gone", which is not in the kubeconfig`, "blank": "has no server"} {
		for current, switchedTo := range map[string]string{context: "", "good": context} {
			target, err := resolve(t, fmt.Sprintf(kubeconfig, current), switchedTo)
			if err == nil {
				target.Config.Wrap(func(http.RoundTripper) http.RoundTripper { return noDial{t} })
				_, err = connect(t, target).Discovery().ServerVersion()
			}
			if !state.IsRefusal(err) || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", context, err, want)
			}
		}
	}
}

func connect(t *testing.T, target *Target) *Client {
	client, err := Connect(target, false, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	return client
}

// probeLink gives the verdict of the first probe of a server.
func probeLink(t *testing.T, server, user string) error {
	target, err := resolve(t, fmt.Sprintf(`{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
		clusters: [{name: c, cluster: {server: %q, insecure-skip-tls-verify: true}}], users: [{name: u, user: %s}]}`, server, user), "")
	if err != nil {
		t.Fatal(err)
	}
	link := connect(t, target).Link
	go link.Run(t.Context(), func(state.Link) {})
	return link.Check(t.Context())
}

func idToken(expires time.Time) string {
	return "e30." + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp":%d}`, expires.Unix())) + ".c2ln"
}

func TestAnOIDCKubeconfigSendsAndRefreshesItsToken(t *testing.T) {
	valid := idToken(time.Now().Add(time.Hour))
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"token_endpoint": "http://%s/token", "access_token": "a", "id_token": %q}`, r.Host, valid)
	}))
	defer issuer.Close()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+valid {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer server.Close()
	for client, token := range map[string]string{"fresh": valid, "expired": idToken(time.Now().Add(-time.Hour))} {
		user := fmt.Sprintf(`{auth-provider: {name: oidc, config: {client-id: %s, idp-issuer-url: %q, id-token: %s, refresh-token: r}}}`, client, issuer.URL, token)
		if err := probeLink(t, server.URL, user); err != nil {
			t.Errorf("%s: %v", client, err)
		}
	}
}

func TestAServerWithAWrongPathIsNamedWithoutItsPassword(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	address := strings.TrimPrefix(server.URL, "https://")
	err := probeLink(t, "https://ops:hunter2@"+address+"/wrong", "{}")
	if got := fmt.Sprint(err); !strings.Contains(got, "https://"+address+"/wrong answers 404") || strings.Contains(got, "hunter2") {
		t.Errorf("got %s", got)
	}
}

func TestABadKubeconfigIsRefusedWithoutItsPassword(t *testing.T) {
	const good = `server: "https://127.0.0.1:1"`
	for _, c := range [][2]string{
		{`server: "https://u:a hunter2@127.0.0.1:1"`}, {`server: 'https://u:a"hunter2@127.0.0.1:1'`}, {good + `, proxy-url: "u:hunter2@127.0.0.1:2"`},
		{good, "password: !!int hunter2"}, {good, "token: {{hunter2}}"}, {good, "~: hunter2"},
	} {
		_, err := resolve(t, fmt.Sprintf(`current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {%s}}]
users: [{name: u, user: {%s}}]`, c[0], c[1]), "")
		if !state.IsRefusal(err) || strings.Contains(state.ErrorText(err), "hunter2") {
			t.Errorf("%s: got %v", c, err)
		}
	}
}
