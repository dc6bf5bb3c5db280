package serve

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/ballast-ops/ballast/controllers/mirror"
	"github.com/ballast-ops/ballast/internal/kube"
)

// upstream is the way to the API server, with the user's own credentials.
type upstream struct {
	address *url.URL
	// tunnels speaks HTTP/1.1, since HTTP/2 has no upgrade.
	plain, tunnels http.RoundTripper
}

func newUpstream(client *kube.Client) (*upstream, error) {
	u, older := &upstream{}, rest.CopyConfig(client.Config)
	older.NextProtos = []string{"http/1.1"}
	var errs [3]error
	u.address, _, errs[0] = rest.DefaultServerUrlFor(client.Config)
	u.plain, errs[1] = rest.TransportFor(client.Config)
	u.tunnels, errs[2] = rest.TransportFor(older)
	return u, errors.Join(errs[:]...)
}

func (u *upstream) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Header.Get("Upgrade") != "" {
		return u.tunnels.RoundTrip(r)
	}
	return u.plain.RoundTrip(r)
}

// forward sends a call to the server.
func (s *server) forward(w http.ResponseWriter, c *call, route mirror.Route) {
	if c.watch && c.query.Get("resourceVersion") == offlineVersion {
		reply(w, http.StatusGone, expired())
		return
	}
	fallsBack := route == mirror.ServerThenMirror
	ctx, giveUp := context.WithCancelCause(c.Context())
	defer giveUp(nil)
	if fallsBack && c.name != "" {
		defer time.AfterFunc(mirror.ObjectDeadline, func() {
			if s.holds(ctx, c) {
				giveUp(fmt.Errorf("nothing in %s", mirror.ObjectDeadline))
			}
		}).Stop()
	}
	proxy := &httputil.ReverseProxy{
		Transport: s.upstream, FlushInterval: -1, ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
		Rewrite: func(r *httputil.ProxyRequest) { s.rewrite(r, c) },
		ModifyResponse: func(response *http.Response) error {
			if fallsBack && response.StatusCode >= http.StatusInternalServerError && s.holds(c.Context(), c) {
				return fmt.Errorf("the server answered %s", response.Status)
			}
			return s.keep(c, response)
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			switch {
			case errors.Is(err, kube.ErrReadOnly):
				refuse(w, http.StatusForbidden, metav1.StatusReasonForbidden, "%v", err)
			case fallsBack:
				s.answer(w, c, fmt.Sprintf("the cluster failed to answer (%v)", cmp.Or(context.Cause(ctx), err)))
			case c.kind == mirror.Write:
				refuse(w, http.StatusGatewayTimeout, metav1.StatusReasonTimeout, "no answer from the cluster (%v), so the write may have been made: read it back before you repeat it", err)
			default:
				refuse(w, http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable, "no answer from the cluster (%v), and ballast keeps no copy of this", err)
			}
		},
	}
	proxy.ServeHTTP(w, c.WithContext(ctx))
}

func (s *server) rewrite(r *httputil.ProxyRequest, c *call) {
	r.SetURL(s.upstream.address)
	r.Out.Header.Del("Authorization")
	if !c.keeps {
		return
	}
	// Every client reads JSON, and only whole objects in JSON can be stored.
	r.Out.Header.Del("Accept-Encoding")
	accepted := slices.DeleteFunc(strings.Split(c.Header.Get("Accept"), ","), func(media string) bool {
		return strings.Contains(media, "protobuf") || strings.Contains(media, "cbor")
	})
	r.Out.Header.Set("Accept", cmp.Or(strings.Join(accepted, ","), "application/json"))
	query := r.Out.URL.Query()
	if c.form == asTable {
		query.Set("includeObject", "Object")
	}
	if query.Get("resourceVersion") == offlineVersion {
		query.Del("resourceVersion")
		query.Del("resourceVersionMatch")
	}
	r.Out.URL.RawQuery = query.Encode()
}

// keep reads an answer whole before the client gets any of it, so that one which breaks off can
// still come from the mirror.
func (s *server) keep(c *call, response *http.Response) error {
	switch {
	case !c.keeps:
		return nil
	case response.StatusCode == http.StatusNotFound && c.name != "" && c.kind == mirror.Read:
		s.Mirror.Missing(c.subset.Resource, c.object(), c.began)
		return nil
	case response.StatusCode >= http.StatusMultipleChoices || c.form == asMetadata || !strings.HasPrefix(response.Header.Get("Content-Type"), "application/json"):
		return nil
	case c.watch:
		response.Body = s.recorder.watch(c, response.Body, s.Client.Link.LastHeard)
		return nil
	}
	body, err := io.ReadAll(response.Body)
	_ = response.Body.Close()
	if err != nil {
		return err
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	s.recorder.keep(c, body)
	return nil
}
