package sandboxtest

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/ballast-ops/ballast/internal/sandbox"
	"github.com/ballast-ops/ballast/internal/sandbox/kubeconfig"
)

// Request is one request that reached a Proxy.
type Request struct {
	Method, Path string
	Query        url.Values
	Write        bool // It asks to change an object: no read, access review or port-forward.
	Lease        bool // It concerns a Lease.
	DryRun       bool
}

var notStored = regexp.MustCompile(`^/apis/(authorization|authentication)\.k8s\.io/|/pods/[^/]+/(portforward|exec|attach)$`)

func describe(r *http.Request) Request {
	query := r.URL.Query()
	return Request{
		Method: r.Method, Path: r.URL.Path, Query: query,
		Write:  slices.Contains([]string{"POST", "PUT", "PATCH", "DELETE"}, r.Method) && !notStored.MatchString(r.URL.Path),
		Lease:  strings.HasPrefix(r.URL.Path, "/apis/coordination.k8s.io/"),
		DryRun: query.Has("dryRun") || r.Method == http.MethodDelete && bodyAsksDryRun(r),
	}
}

// bodyAsksDryRun looks where client-go puts a deletion's options.
func bodyAsksDryRun(r *http.Request) bool {
	body, _ := io.ReadAll(r.Body) // A short body fails at the server.
	r.Body = io.NopCloser(bytes.NewReader(body))
	var options metav1.DeleteOptions
	_, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, &options)
	return err == nil && len(options.DryRun) > 0
}

// Proxy is a TLS endpoint on loopback in front of an API server, whose link a
// test can watch and break. Its callers act with the rights of the
// configuration that it was made from.
type Proxy struct {
	t          testing.TB
	link       *link
	config     *rest.Config
	kubeconfig string

	mu         sync.Mutex
	requests   []Request
	afterWrite func(Request)
	intercept  Interceptor
}

// NewProxy starts a proxy that lasts until the test ends.
func NewProxy(t testing.TB, upstream *rest.Config) *Proxy {
	t.Helper()
	p := &Proxy{t: t, kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
	token := rand.Text()
	server := httptest.NewUnstartedServer(p.handler(upstream, token))
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // Broken links are the point.
	server.StartTLS()
	t.Cleanup(server.Close)

	p.link = NewLink(t, server.Listener.Addr().String()).link
	authority, err := cert.EncodeCertificates(server.Certificate())
	must(t, err)
	p.config = &rest.Config{
		Host: "https://" + p.link.address, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: authority}, QPS: -1,
	}
	if upstream.Host == sharedHost.Load() {
		must(t, kubeconfig.Write(p.kubeconfig, p.config, sandbox.SceneNamespace, true))
	} else {
		must(t, kubeconfig.Write(p.kubeconfig, p.config, "default", false))
	}
	return p
}

func (p *Proxy) handler(upstream *rest.Config, token string) http.Handler {
	upstream = rest.CopyConfig(upstream)
	upstream.NextProtos = []string{"http/1.1"} // HTTP/2 cannot upgrade.
	target, _, err := rest.DefaultServerUrlFor(upstream)
	must(p.t, err)
	transport, err := rest.TransportFor(upstream)
	must(p.t, err)
	p.t.Cleanup(func() { utilnet.CloseIdleConnectionsFor(transport) })

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+token {
			http.Error(w, "use the proxy's own kubeconfig", http.StatusUnauthorized)
			return
		}
		request := describe(r)
		p.mu.Lock()
		p.requests = append(p.requests, request)
		intercept := p.intercept
		p.mu.Unlock()
		if intercept != nil && intercept(w, r) {
			return
		}
		forward := httputil.ReverseProxy{
			Transport: transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
			Rewrite: func(r *httputil.ProxyRequest) {
				r.SetURL(target)
				r.Out.Header.Del("Authorization")
			},
			ModifyResponse: func(reply *http.Response) error {
				p.mu.Lock()
				hook := p.afterWrite
				p.mu.Unlock()
				if hook != nil && request.Write && reply.StatusCode/100 == 2 {
					hook(request)
				}
				return nil
			},
		}
		forward.ServeHTTP(w, r)
	})
}

// Kubeconfig returns the path of a kubeconfig that leads through the proxy. In
// front of the shared sandbox, it too has Redis dialled directly.
func (p *Proxy) Kubeconfig() string { return p.kubeconfig }

// RESTConfig returns a configuration that leads through the proxy.
func (p *Proxy) RESTConfig() *rest.Config { return rest.CopyConfig(p.config) }

// Cut drops every connection and refuses new ones.
func (p *Proxy) Cut() { p.link.cut() }

// Freeze leaves connections open, and accepts new ones, but passes no byte.
func (p *Proxy) Freeze() { p.link.freeze() }

// Delay adds d to every round trip, half of it each way.
func (p *Proxy) Delay(d time.Duration) { p.link.delay(d / 2) }

// Mend undoes Cut, Freeze and Delay.
func (p *Proxy) Mend() {
	if err := p.link.mend(); err != nil {
		p.t.Errorf("mend the proxy: %v", err)
	}
}

// Interceptor answers a request in the server's place, or returns false to let it through.
type Interceptor func(w http.ResponseWriter, r *http.Request) (answered bool)

// Intercept shows every request from now on to intercept. Nil removes the last one.
func (p *Proxy) Intercept(intercept Interceptor) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.intercept = intercept
}

// Requests returns every request so far, in order of arrival.
func (p *Proxy) Requests() []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.requests)
}

// AfterWrite calls hook after each write that the server accepted, before the
// client hears of it, one call at a time. n counts them from 1, from now on;
// Lease writes and dry runs are not counted and come with n = 0. The hook may
// call any method of the proxy. A nil hook removes the last one.
func (p *Proxy) AfterWrite(hook func(n int, r Request)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if hook == nil {
		p.afterWrite = nil
		return
	}
	var turn sync.Mutex
	count := 0
	p.afterWrite = func(r Request) {
		turn.Lock()
		defer turn.Unlock()
		if r.Lease || r.DryRun {
			hook(0, r)
			return
		}
		count++
		hook(count, r)
	}
}
