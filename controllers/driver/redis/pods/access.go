package pods

import (
	"cmp"
	"context"
	"crypto/tls"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/internal/state"
)

const (
	// LoginAnnotation, on a pod, names a Secret to log in with instead of what the container uses.
	// Its keys are username, password, sentinel-password, ca.crt, tls.crt and tls.key, all optional.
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
	// skipsLoopback is true for a server that a port-forward cannot reach.
	skipsLoopback bool
	cli           string
}

// readAccess follows a whole pod's own references.
func readAccess(ctx context.Context, client corev1client.CoreV1Interface, pod *corev1.Pod) (access, error) {
	c := container{podclient.Inspect(client, pod, Server(pod))}
	if c.Spec == nil || c.runsSomethingElse() {
		return access{}, nil
	}
	config, login := c.settings(ctx), c.Login(ctx, LoginAnnotation)
	found := access{isServer: true, memoryLimit: c.Spec.Resources.Limits.Memory().Value(), skipsLoopback: podclient.SkipsLoopback(strings.Fields(config["bind"])...)}
	if login["password"] != "" {
		found.credentials.User, found.credentials.Password = login["username"], login["password"]
	} else {
		found.credentials.User, found.credentials.Password = c.login(ctx, config)
	}
	if from := installationOf(pod); from.Resource || from.Name != "" && from.Operator == "" && found.credentials.Password != "" {
		found.credentials.OldPassword = c.Secret(ctx, from.Name)[OldPasswordKey]
	}
	secure := c.usesTLS(ctx, config)
	found.port = c.port(ctx, config, secure)
	var err error
	if secure {
		found.credentials.TLS, err = c.clientTLS(ctx, config, login)
	}
	found.cli = c.cli(ctx, config, found)
	return found, cmp.Or(c.Err(), err)
}

// readSentinelAccess is readAccess for a Sentinel, which may have a password of its own.
func readSentinelAccess(ctx context.Context, client corev1client.CoreV1Interface, pod *corev1.Pod) (access, error) {
	c := container{podclient.Inspect(client, pod, Sentinel(pod))}
	if c.Spec == nil || c.OnlyRuns(redisClients...) {
		return access{}, nil
	}
	config, login := c.settings(ctx), c.Login(ctx, LoginAnnotation)
	found := access{isServer: true, port: sentinelPort, skipsLoopback: podclient.SkipsLoopback(strings.Fields(config["bind"])...)}
	found.credentials.Password = cmp.Or(login["sentinel-password"],
		c.Env(ctx, "REDIS_SENTINEL_PASSWORD", "VALKEY_SENTINEL_PASSWORD", "SENTINEL_PASSWORD", "SENTINELAUTH"),
		c.EnvFile(ctx, "REDIS_SENTINEL_PASSWORD_FILE", "VALKEY_SENTINEL_PASSWORD_FILE"), login["password"])
	if found.credentials.Password == "" {
		found.credentials.User, found.credentials.Password = c.login(ctx, config)
	}
	port := cmp.Or(config["port"], c.Env(ctx, "REDIS_SENTINEL_PORT_NUMBER", "VALKEY_SENTINEL_PORT_NUMBER"))
	var err error
	if tlsPort := config["tls-port"]; tlsPort != "" && tlsPort != "0" || c.Env(ctx, "REDIS_SENTINEL_TLS_ENABLED", "VALKEY_SENTINEL_TLS_ENABLED") == "yes" || c.usesTLS(ctx, config) {
		port = cmp.Or(tlsPort, c.Env(ctx, "REDIS_SENTINEL_TLS_PORT_NUMBER", "VALKEY_SENTINEL_TLS_PORT_NUMBER"))
		found.credentials.TLS, err = c.clientTLS(ctx, config, login)
	}
	if number, _ := strconv.Atoi(port); number > 0 {
		found.port = number
	} else if len(c.Spec.Ports) == 1 {
		found.port = int(c.Spec.Ports[0].ContainerPort)
	}
	found.cli = c.cli(ctx, config, found)
	return found, cmp.Or(c.Err(), err)
}

func (c container) tlsFiles(ctx context.Context, config settings) (caFile, certFile, keyFile string) {
	caFile = cmp.Or(config["tls-ca-cert-file"], c.Env(ctx, "REDIS_TLS_CA_FILE", "VALKEY_TLS_CA_FILE", "REDIS_SENTINEL_TLS_CA_FILE", "VALKEY_SENTINEL_TLS_CA_FILE", "REDIS_TLS_CA_CERT", "REDIS_TLS_CA_KEY"))
	certFile = cmp.Or(config["tls-cert-file"], config["tls_cert_file"], c.Env(ctx, "REDIS_TLS_CERT_FILE", "VALKEY_TLS_CERT_FILE", "REDIS_SENTINEL_TLS_CERT_FILE", "VALKEY_SENTINEL_TLS_CERT_FILE", "REDIS_TLS_CERT"))
	keyFile = cmp.Or(config["tls-key-file"], config["tls_key_file"], c.Env(ctx, "REDIS_TLS_KEY_FILE", "VALKEY_TLS_KEY_FILE", "REDIS_SENTINEL_TLS_KEY_FILE", "VALKEY_SENTINEL_TLS_KEY_FILE", "REDIS_TLS_CERT_KEY"))
	return caFile, certFile, keyFile
}

func (c container) clientTLS(ctx context.Context, config settings, login map[string]string) (*tls.Config, error) {
	caFile, certFile, keyFile := c.tlsFiles(ctx, config)
	ca := cmp.Or(login["ca.crt"], c.File(ctx, caFile))
	if ca == "" && certFile != "" { // A server that names no CA, as Dragonfly, is known by the certificate in its Secret.
		ca = c.File(ctx, path.Join(path.Dir(certFile), "ca.crt")) + "\n" + c.File(ctx, certFile)
	}
	return podclient.PeerTLS(ca, LoginAnnotation,
		cmp.Or(login["tls.crt"], c.File(ctx, cmp.Or(config["tls-client-cert-file"], certFile))),
		cmp.Or(login["tls.key"], c.File(ctx, cmp.Or(config["tls-client-key-file"], keyFile))))
}

var redisClients = []string{"redis-cli", "valkey-cli", "redis-benchmark", "valkey-benchmark"}

// runsSomethingElse spots a Redis image that is used for its client or its sentinel.
func (c container) runsSomethingElse() bool {
	return c.OnlyRuns(append([]string{"redis-sentinel", "valkey-sentinel"}, redisClients...)...) || slices.Contains(c.words(), "--sentinel")
}

func (c container) login(ctx context.Context, config settings) (user, password string) {
	if password := config["requirepass"]; password != "" && !strings.HasPrefix(password, "$(cat ") {
		return "", password
	}
	password = c.Env(ctx, "REDIS_PASSWORD", "VALKEY_PASSWORD", "REDIS_DEFAULT_PASSWORD", "REDISCLI_AUTH", "VALKEYCLI_AUTH", "DFLY_requirepass")
	if password == "" {
		password = c.EnvFile(ctx, "REDIS_PASSWORD_FILE", "VALKEY_PASSWORD_FILE")
	}
	if password == "" { // Replicas must get in too.
		return config["masteruser"], config["masterauth"]
	}
	return c.Env(ctx, "REDIS_USERNAME", "REDIS_USER", "REDIS_DEFAULT_USER", "VALKEY_USER"), password
}

func (c container) usesTLS(ctx context.Context, config settings) bool {
	if port := config["tls-port"]; port != "" && port != "0" {
		return config["port"] == "0" || config["tls-cluster"] == "yes"
	}
	return slices.Contains(c.words(), "--tls") || slices.Contains([]string{"yes", "true"}, c.Env(ctx, "REDIS_TLS_ENABLED", "VALKEY_TLS_ENABLED", "TLS_MODE"))
}

func (c container) port(ctx context.Context, config settings, secure bool) int {
	text := cmp.Or(config["port"], c.Env(ctx, "REDIS_PORT_NUMBER", "VALKEY_PORT_NUMBER"))
	if secure {
		text = cmp.Or(config["tls-port"], c.Env(ctx, "REDIS_TLS_PORT_NUMBER", "VALKEY_TLS_PORT_NUMBER"))
	}
	// OT-Container-Kit's has either meaning. One that a Service injects is not in the spec.
	if port, err := strconv.Atoi(cmp.Or(text, c.Env(ctx, "REDIS_PORT"))); err == nil && port > 0 {
		return port
	}
	return declaredPort(c.Spec)
}

func declaredPort(spec *corev1.Container) int {
	for _, port := range spec.Ports {
		if slices.Contains([]string{"redis", "tcp-redis", "redis-client", "redis-cluster", "client", "valkey"}, port.Name) {
			return int(port.ContainerPort)
		}
	}
	return defaultPort
}

// cli is the client as a person runs it in the container. It asks for a password that it cannot find there.
func (c container) cli(ctx context.Context, config settings, way access) string {
	words := []string{lo.Ternary(strings.Contains(podclient.ImageName(c.Spec.Image), "valkey"), "valkey-cli", "redis-cli")}
	if way.port != defaultPort {
		words = append(words, "-p", strconv.Itoa(way.port))
	}
	if way.credentials.TLS != nil {
		words = append(words, "--tls", "--insecure")
		if _, cert, key := c.tlsFiles(ctx, config); cert != "" {
			words = append(words, "--cert", state.ShellWord(cert), "--key", state.ShellWord(key))
		}
	}
	if user := way.credentials.User; user != "" {
		words = append(words, "--user", state.ShellWord(user))
	}
	if password := way.credentials.Password; password != "" && c.Expand(ctx, c.Env(ctx, "REDISCLI_AUTH", "VALKEYCLI_AUTH")) != password {
		words = append(words, "--askpass")
	}
	return strings.Join(words, " ")
}
