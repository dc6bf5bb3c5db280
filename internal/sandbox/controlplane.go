package sandbox

import (
	"context"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/ballast-ops/ballast/internal/sandbox/child"
	"github.com/ballast-ops/ballast/internal/sandbox/kubeconfig"
	"github.com/ballast-ops/ballast/internal/sandbox/loop"
	"github.com/ballast-ops/ballast/internal/sandbox/programs"
)

// etcd has no authentication, so it listens on sockets in the private folder,
// which is every program's working directory. It wants them named like hosts.
const (
	etcdClientURL = "unix://etcd-client:0"
	etcdPeerURL   = "unix://etcd-peer:0"
)

// startAPIServer starts etcd and the API server, and returns the stand-ins'
// client. It calls fail when a program ends.
func (s *Sandbox) startAPIServer(ctx context.Context, found programs.Set, fail func(error)) (kubernetes.Interface, error) {
	err := s.run(fail, found.Etcd,
		"--data-dir=etcd", "--unsafe-no-fsync", "--enable-grpc-gateway=false",
		"--heartbeat-interval=10", "--election-timeout=100", // A lone member elects itself sooner.
		"--listen-client-urls="+etcdClientURL, "--advertise-client-urls="+etcdClientURL,
		"--listen-peer-urls="+etcdPeerURL, "--initial-advertise-peer-urls="+etcdPeerURL,
		"--initial-cluster=default="+etcdPeerURL)
	if err != nil {
		return nil, err
	}
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	standIns, err := s.writeCredentials("https://127.0.0.1:" + port)
	if err != nil {
		return nil, err
	}
	// The API server backs off for a second if its first dial fails.
	err = loop.Until(ctx, "etcd", func() error { _, err := os.Stat(s.folder.path("etcd-client:0")); return err })
	if err != nil {
		return nil, err
	}
	args := []string{
		"--etcd-servers=" + etcdClientURL,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port=" + port,
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/16",
		"--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key",
		"--token-auth-file=tokens.csv", "--anonymous-auth=false", "--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key",
		"--allow-privileged", "--profiling=false",
	}
	if s.options.AuditPolicy != "" {
		args = append(args, "--audit-policy-file=audit-policy.yaml", "--audit-log-path="+s.folder.path("logs", "audit.log"))
	}
	client, err := kubernetes.NewForConfig(standIns)
	if err != nil {
		return nil, err
	}
	s.runAPIServer = func(ctx context.Context) error {
		if err := s.run(fail, found.APIServer, args...); err != nil {
			return err
		}
		s.apiServer = s.servers[len(s.servers)-1]
		return loop.Until(ctx, "the API server", func() error {
			return client.CoreV1().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
		})
	}
	return client, s.runAPIServer(ctx)
}

// RestartAPIServer kills the API server, calls whileDown, and starts it again on the same port and data.
func (s *Sandbox) RestartAPIServer(ctx context.Context, whileDown func()) error {
	s.apiServer.Kill()
	whileDown()
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	return s.runAPIServer(ctx)
}

func (s *Sandbox) startControllers(found programs.Set, fail func(error)) error {
	return s.run(fail, found.ControllerManager,
		"--kubeconfig=controllers.kubeconfig", "--leader-elect=false", "--secure-port=0",
		"--service-account-private-key-file=accounts.key", "--root-ca-file=tls.crt",
		"--flex-volume-plugin-dir="+s.folder.path("flex"), "--feature-gates=WatchListClient=false",
		"--kube-api-qps=1000", "--kube-api-burst=2000",
		// Without kubelets the first would evict every pod; the others refuse loopback addresses.
		"--controllers=*,-node-lifecycle-controller,-endpoints-controller,-endpointslice-controller")
}

// awaitNamespace waits until pods can be created in a namespace, which also
// shows that the controller manager is at work.
func awaitNamespace(ctx context.Context, client kubernetes.Interface, namespace string) error {
	return loop.Until(ctx, "the controller manager", func() error {
		_, err := client.CoreV1().ServiceAccounts(namespace).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
}

func (s *Sandbox) run(fail func(error), program string, args ...string) error {
	cmd := exec.Command(program, args...)
	// The user's ETCD_ and proxy variables must not steer these servers.
	cmd.Dir, cmd.Env = s.folder.root, []string{"HOME=" + s.folder.root, "TMPDIR=" + s.folder.root, "GOGC=200"}
	process, err := child.Start(cmd, s.folder.path("logs", filepath.Base(program)+".log"))
	if err != nil {
		return err
	}
	s.servers = append(s.servers, process)
	s.group.Go("exit of "+program, func(ctx context.Context) {
		if process.Wait(ctx) {
			fail(process.Failure())
		}
	})
	return nil
}

// writeCredentials writes the keys, tokens and kubeconfigs, and returns the
// stand-ins' configuration. Each party has a user of its own, for the audit log.
func (s *Sandbox) writeCredentials(host string) (*rest.Config, error) {
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, []string{"localhost"})
	if err != nil {
		return nil, err
	}
	accountsKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return nil, err
	}
	var tokens []byte
	user := func(name string) *rest.Config {
		token := rand.Text()
		tokens = fmt.Appendf(tokens, "%s,%s,%s,system:masters\n", token, name, name)
		return &rest.Config{
			Host: host, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: certificate},
			QPS: -1, WarningHandler: rest.NoWarnings{},
		}
	}
	s.config = user("demo")
	controllers, standIns := user("system:kube-controller-manager"), user("sandbox-stand-ins")
	standIns.ContentType = runtime.ContentTypeProtobuf
	for name, content := range map[string][]byte{
		"tls.crt": certificate, "tls.key": key, "accounts.key": accountsKey,
		"tokens.csv": tokens, "audit-policy.yaml": []byte(s.options.AuditPolicy),
	} {
		if err := os.WriteFile(s.folder.path(name), content, 0o600); err != nil {
			return nil, err
		}
	}
	if err := kubeconfig.Write(s.folder.path("controllers.kubeconfig"), controllers, "", false); err != nil {
		return nil, err
	}
	return standIns, kubeconfig.Write(s.Kubeconfig(), s.config, SceneNamespace, true)
}

// freePort picks below the kernel's range for outgoing connections, which
// could otherwise take the port before the API server does.
func freePort() (port string, err error) {
	for range 100 {
		port = strconv.Itoa(27000 + mathrand.IntN(5000))
		var listener net.Listener
		if listener, err = net.Listen("tcp4", "127.0.0.1:"+port); err == nil {
			return port, listener.Close()
		}
	}
	return "", fmt.Errorf("find a free port: %w", err)
}
