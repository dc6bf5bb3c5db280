package patroni

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	"github.com/ballast-ops/ballast/controllers/driver/postgres"
)

const (
	defaultPort   = 8008
	crunchyPrefix = "postgres-operator.crunchydata.com/"
)

// Server returns the container that looks like Patroni, or nil. It needs only what cached pods keep.
func Server(pod *corev1.Pod) *corev1.Container {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "Job" {
		return nil
	}
	_, published := annotationOf(pod)
	labelled := pod.Labels["spilo-role"] != "" || pod.Labels["cluster-name"] != "" || pod.Labels["application"] == "patroni"
	server := podclient.Find(pod, func(c *corev1.Container) bool {
		image := podclient.ImageName(c.Image)
		named := (strings.Contains(image, "patroni") || strings.Contains(image, "spilo")) && !strings.Contains(image+c.Name, "exporter")
		return named || slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool {
			return p.Name == "patroni" || p.ContainerPort == defaultPort && (labelled || published || podclient.Declares(c, postgres.DefaultPort))
		})
	})
	if server == nil && (published || pod.Labels[crunchyPrefix+"patroni"] != "" && pod.Labels[crunchyPrefix+"instance"] != "") {
		return cmp.Or(podclient.Find(pod, func(c *corev1.Container) bool { return c.Name == "database" }), &pod.Spec.Containers[0])
	}
	return server
}

// access is the way into one member.
type access struct {
	isServer   bool
	api        *podclient.API
	postmaster *postgres.Postmaster
	// authorization is for requests that change something. noLogin says why it, or a certificate, may be missing.
	authorization string
	noLogin       error
	// asksPassword is true for the plain set-up, which gives the superuser a password and no local trust.
	asksPassword bool
}

// settings are the parts of Patroni's configuration that lead in.
type settings struct {
	RESTAPI struct {
		Listen         string `json:"listen"`
		CertFile       string `json:"certfile"`
		KeyFile        string `json:"keyfile"`
		CAFile         string `json:"cafile"`
		Authentication struct {
			Username string `json:"username"`
			Password string `json:"password"`
		} `json:"authentication"`
	} `json:"restapi"`
	PostgreSQL struct {
		Listen string `json:"listen"`
	} `json:"postgresql"`
}

// readSettings lets variables stand over files, as Patroni does. Spilo has variables of its own.
func readSettings(ctx context.Context, c *podclient.Container) (s settings) {
	documents := []string{c.Env(ctx, "SPILO_CONFIGURATION"), c.Env(ctx, "PATRONI_CONFIGURATION")}
	for _, word := range c.Words("patroni") {
		if strings.HasSuffix(word, ".yaml") || strings.HasSuffix(word, ".yml") {
			documents = append(documents, c.File(ctx, word))
		} else if c.Pod.Labels[crunchyPrefix+"cluster"] != "" && word == "/etc/patroni" {
			documents = append(documents, c.File(ctx, word+"/~postgres-operator_cluster.yaml"), c.File(ctx, word+"/~postgres-operator_instance.yaml"))
		}
	}
	for _, document := range documents {
		_ = yaml.Unmarshal([]byte(document), &s) // what does not parse is no configuration of a running Patroni
	}
	api := &s.RESTAPI
	for field, names := range map[*string][]string{
		&api.Listen: {"PATRONI_RESTAPI_LISTEN"}, &s.PostgreSQL.Listen: {"PATRONI_POSTGRESQL_LISTEN"},
		&api.CertFile:                {"PATRONI_RESTAPI_CERTFILE", "SSL_RESTAPI_CERTIFICATE_FILE"},
		&api.KeyFile:                 {"PATRONI_RESTAPI_KEYFILE", "SSL_RESTAPI_PRIVATE_KEY_FILE"},
		&api.CAFile:                  {"PATRONI_RESTAPI_CAFILE", "SSL_RESTAPI_CA_FILE"},
		&api.Authentication.Username: {"PATRONI_RESTAPI_USERNAME"}, &api.Authentication.Password: {"PATRONI_RESTAPI_PASSWORD"},
	} {
		*field = cmp.Or(c.Env(ctx, names...), *field)
	}
	return s
}

// listenOn reads HOSTS:PORT. What it lacks comes from the address that the member has published.
func listenOn(listen, published string, defaultPort int) (port int, skipsLoopback bool) {
	at := strings.LastIndexByte(listen, ':')
	if port, _ = strconv.Atoi(listen[at+1:]); port > 0 && at >= 0 {
		return port, podclient.SkipsLoopback(strings.Split(listen[:at], ",")...)
	}
	if address, err := url.Parse(published); err == nil {
		port, _ = strconv.Atoi(address.Port())
	}
	return cmp.Or(port, defaultPort), false
}

// readAccess goes on without a Secret that it may not read, since Patroni shows its status to anyone.
func (d *Driver) readAccess(ctx context.Context, client corev1client.CoreV1Interface, pod *corev1.Pod) (found access, err error) {
	c := podclient.Inspect(client, pod, Server(pod))
	if c.Spec == nil || c.OnlyRuns("psql", "patronictl", "pgbench", "pgbouncer") {
		return found, nil
	}
	s, login := readSettings(ctx, c), c.Login(ctx, podclient.LoginAnnotation)
	published, _ := annotationOf(pod)
	var secure *tls.Config
	if cert := c.Env(ctx, "SSL_RESTAPI_CERTIFICATE"); cert != "" || s.RESTAPI.CertFile != "" || strings.HasPrefix(published.APIURL, "https:") {
		cert = cmp.Or(cert, c.File(ctx, s.RESTAPI.CertFile))
		// The key may share the certificate's file.
		key := cmp.Or(c.Env(ctx, "SSL_RESTAPI_PRIVATE_KEY"), c.File(ctx, s.RESTAPI.KeyFile), cert)
		if ca := cmp.Or(login["ca.crt"], c.Env(ctx, "SSL_RESTAPI_CA"), c.File(ctx, s.RESTAPI.CAFile), cert); ca == "" {
			secure, found.noLogin = podclient.UnverifiedTLS(), fmt.Errorf("its CA was not found; name a Secret with ca.crt in the pod annotation %s", podclient.LoginAnnotation)
		} else if secure, err = podclient.PeerTLS(ca, podclient.LoginAnnotation, cmp.Or(login["tls.crt"], cert), cmp.Or(login["tls.key"], key)); err != nil {
			return found, err
		}
	}
	if !apierrors.IsForbidden(c.Err()) && c.Err() != nil {
		return found, c.Err()
	}
	user := s.RESTAPI.Authentication
	if password := cmp.Or(login["password"], user.Password); password != "" && found.noLogin == nil {
		found.authorization = "Basic " + base64.StdEncoding.EncodeToString([]byte(cmp.Or(login["username"], user.Username)+":"+password))
	}
	found.asksPassword = c.Env(ctx, "PATRONI_SUPERUSER_PASSWORD") != ""
	found.isServer, found.noLogin = true, cmp.Or(c.Err(), found.noLogin)
	port, skipsLoopback := listenOn(s.RESTAPI.Listen, published.APIURL, defaultPort)
	tunnel := d.dialer.TunnelTo(pod)
	found.api = d.dialer.API(tunnel, port, secure, skipsLoopback)
	port, skipsLoopback = listenOn(s.PostgreSQL.Listen, published.ConnURL, postgres.DefaultPort)
	found.postmaster = postgres.NewPostmaster(d.dialer, tunnel, port, skipsLoopback)
	return found, nil
}
