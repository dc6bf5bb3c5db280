package pods

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
)

const (
	// LoginAnnotation, on a pod, names a Secret to log in with instead of what the container uses.
	// Its keys are username, password, ca.crt, tls.crt and tls.key, all optional.
	LoginAnnotation = "ballast.ops/redis-login"
	// OldPasswordKey, in a Redis resource's Secret, holds the last password while it is being replaced.
	OldPasswordKey = "previous-password"
)

// access is the way into one pod's server.
type access struct {
	isServer    bool
	port        int
	memoryLimit int64
	credentials pool.Credentials
}

// readAccess follows a whole pod's own references.
func readAccess(ctx context.Context, client corev1client.CoreV1Interface, pod *corev1.Pod) (access, error) {
	spec := Server(pod)
	c := &container{client: client, pod: pod, spec: spec, read: map[string]map[string]string{}}
	if spec == nil || c.runsSomethingElse() {
		return access{}, nil
	}
	config := c.settings(ctx)
	found := access{isServer: true, memoryLimit: spec.Resources.Limits.Memory().Value()}
	var login map[string]string
	if name := pod.Annotations[LoginAnnotation]; name != "" {
		if login = c.secret(ctx, name); login == nil && c.err == nil {
			return found, fmt.Errorf("the Secret %s, which %s names, does not exist", name, LoginAnnotation)
		}
	}
	if login["password"] != "" {
		found.credentials.User, found.credentials.Password = login["username"], login["password"]
	} else {
		found.credentials.User, found.credentials.Password = c.login(ctx, config)
	}
	if from := installationOf(pod); from.Resource || from.Name != "" && from.Operator == "" && found.credentials.Password != "" {
		found.credentials.OldPassword = c.secret(ctx, from.Name)[OldPasswordKey]
	}
	secure := c.usesTLS(ctx, config)
	found.port = c.port(ctx, config, secure)
	var err error
	if secure {
		found.credentials.TLS, err = c.clientTLS(ctx, config, login)
	}
	return found, cmp.Or(c.err, err)
}

func (c *container) clientTLS(ctx context.Context, config settings, login map[string]string) (*tls.Config, error) {
	caFile := cmp.Or(config["tls-ca-cert-file"], c.env(ctx, "REDIS_TLS_CA_FILE", "VALKEY_TLS_CA_FILE", "REDIS_TLS_CA_CERT", "REDIS_TLS_CA_KEY"))
	certFile := cmp.Or(config["tls-cert-file"], config["tls_cert_file"], c.env(ctx, "REDIS_TLS_CERT_FILE", "VALKEY_TLS_CERT_FILE", "REDIS_TLS_CERT"))
	keyFile := cmp.Or(config["tls-key-file"], config["tls_key_file"], c.env(ctx, "REDIS_TLS_KEY_FILE", "VALKEY_TLS_KEY_FILE", "REDIS_TLS_CERT_KEY"))
	ca := cmp.Or(login["ca.crt"], c.file(ctx, caFile))
	if ca == "" && certFile != "" { // A server that names no CA, as Dragonfly, is known by the certificate in its Secret.
		ca = c.file(ctx, path.Join(path.Dir(certFile), "ca.crt")) + "\n" + c.file(ctx, certFile)
	}
	return peerTLS(ca,
		cmp.Or(login["tls.crt"], c.file(ctx, cmp.Or(config["tls-client-cert-file"], certFile))),
		cmp.Or(login["tls.key"], c.file(ctx, cmp.Or(config["tls-client-key-file"], keyFile))))
}

// runsSomethingElse spots a Redis image that is used for its client or its sentinel.
func (c *container) runsSomethingElse() bool {
	words := c.words()
	others := []string{"sleep", "tail", "redis-cli", "valkey-cli", "redis-benchmark", "redis-sentinel", "valkey-sentinel"}
	if len(words) == 3 && words[1] == "-c" && !strings.Contains(words[2], "-server") {
		words = strings.Fields(words[2])
	}
	return len(words) > 0 && slices.Contains(others, path.Base(words[0])) || slices.Contains(words, "--sentinel")
}

func (c *container) login(ctx context.Context, config settings) (user, password string) {
	if password := config["requirepass"]; password != "" && !strings.HasPrefix(password, "$(cat ") {
		return "", password
	}
	password = c.env(ctx, "REDIS_PASSWORD", "VALKEY_PASSWORD", "REDIS_DEFAULT_PASSWORD", "REDISCLI_AUTH", "VALKEYCLI_AUTH", "DFLY_requirepass")
	if file := c.env(ctx, "REDIS_PASSWORD_FILE", "VALKEY_PASSWORD_FILE"); password == "" && file != "" {
		password = strings.TrimRight(c.file(ctx, file), "\r\n")
	}
	if password == "" { // Replicas must get in too.
		return config["masteruser"], config["masterauth"]
	}
	return c.env(ctx, "REDIS_USERNAME", "REDIS_USER", "REDIS_DEFAULT_USER", "VALKEY_USER"), password
}

func (c *container) usesTLS(ctx context.Context, config settings) bool {
	if port := config["tls-port"]; port != "" && port != "0" {
		return config["port"] == "0" || config["tls-cluster"] == "yes"
	}
	return slices.Contains(c.words(), "--tls") || slices.Contains([]string{"yes", "true"}, c.env(ctx, "REDIS_TLS_ENABLED", "VALKEY_TLS_ENABLED", "TLS_MODE"))
}

func (c *container) port(ctx context.Context, config settings, secure bool) int {
	text := cmp.Or(config["port"], c.env(ctx, "REDIS_PORT_NUMBER", "VALKEY_PORT_NUMBER"))
	if secure {
		text = cmp.Or(config["tls-port"], c.env(ctx, "REDIS_TLS_PORT_NUMBER", "VALKEY_TLS_PORT_NUMBER"))
	}
	// OT-Container-Kit's has either meaning. One that a Service injects is not in the spec.
	if port, err := strconv.Atoi(cmp.Or(text, c.env(ctx, "REDIS_PORT"))); err == nil && port > 0 {
		return port
	}
	return declaredPort(c.spec)
}

func declaredPort(spec *corev1.Container) int {
	for _, port := range spec.Ports {
		if slices.Contains([]string{"redis", "tcp-redis", "redis-client", "redis-cluster", "client", "valkey"}, port.Name) {
			return int(port.ContainerPort)
		}
	}
	return defaultPort
}

// peerTLS trusts what the nodes trust of each other: any certificate from their
// CA. Certificates are rarely issued for pod addresses, so the name is not checked.
func peerTLS(ca, cert, key string) (*tls.Config, error) {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(ca)) {
		return nil, fmt.Errorf("it uses TLS, but its CA is not in a mounted Secret or ConfigMap; name a Secret with ca.crt in the pod annotation %s", LoginAnnotation)
	}
	config := &tls.Config{
		MinVersion:         tls.VersionTLS12,
		InsecureSkipVerify: true, // VerifyConnection checks the chain.
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 {
				return errors.New("the server sent no certificate")
			}
			options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
			for _, intermediate := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(intermediate)
			}
			_, err := state.PeerCertificates[0].Verify(options)
			return err
		},
	}
	if cert != "" && key != "" {
		pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
		if err != nil {
			return nil, fmt.Errorf("its TLS certificate and key do not load: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
