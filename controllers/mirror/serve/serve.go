// Package serve is a local Kubernetes endpoint. It passes requests on and keeps what they read, and
// answers from the mirror while the link is down.
package serve

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/ballast-ops/ballast/controllers/mirror"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// Config is what the endpoint needs.
type Config struct {
	Client *kube.Client
	Mirror *mirror.Mirror
	Log    *slog.Logger
	// Port is zero for a free one.
	Port int
	// Namespace becomes the default of the kubeconfig.
	Namespace string
}

type server struct {
	Config
	token    string
	upstream *upstream
	recorder *recorder
}

// Run serves until ctx ends. ready is called once connections are accepted.
func Run(ctx context.Context, config Config, ready func(address string, kubeconfig []byte) error) error {
	upstream, err := newUpstream(config.Client)
	if err != nil {
		return err
	}
	s := &server{Config: config, token: rand.Text(), upstream: upstream, recorder: newRecorder(config.Mirror)}
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint("127.0.0.1:", config.Port))
	if err != nil {
		return state.Refuse("cannot listen: %w; choose another --port", err)
	}
	defer func() { _ = listener.Close() }()
	address := "https://" + listener.Addr().String()
	kubeconfig, err := s.kubeconfig(address, certificate)
	if err == nil {
		err = ready(address, kubeconfig)
	}
	if err != nil {
		return err
	}
	web := &http.Server{
		Handler: s, ReadHeaderTimeout: 30 * time.Second, BaseContext: func(net.Listener) context.Context { return ctx },
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12},
		ErrorLog:  slog.NewLogLogger(config.Log.Handler(), slog.LevelDebug),
	}
	defer context.AfterFunc(ctx, func() { _ = web.Close() })()
	go s.storeDiscovery(ctx)
	if err := web.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (s *server) kubeconfig(address string, authority []byte) ([]byte, error) {
	name := s.Client.Context + "-ballast"
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: address, CertificateAuthorityData: authority}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: s.token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: s.Namespace}},
		CurrentContext: name,
	})
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+s.token)) != 1 {
		refuse(w, http.StatusUnauthorized, metav1.StatusReasonUnauthorized, "this endpoint takes only the token in the kubeconfig that `ballast serve` wrote")
		return
	}
	call := parse(r)
	_ = s.Client.Link.Check(r.Context()) // only the first probe is waited for
	link := s.Client.Link.State()
	switch route := mirror.RouteOf(call.kind, link); route {
	case mirror.MirrorOnly:
		s.answer(w, call, "offline")
	case mirror.ServerThenMirror, mirror.ServerOnly:
		s.forward(w, call, route)
	default:
		what := "it keeps no copy of this"
		if call.kind == mirror.Write {
			what = "nothing was sent or changed"
		}
		refuse(w, http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable, "ballast is offline, and %s: %s", what, link.Reason)
	}
}
