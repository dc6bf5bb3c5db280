package patroni

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	"github.com/ballast-ops/ballast/controllers/driver/postgres"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/test/redistest"
)

// Each pod has the variables, mounts and paths that its installer gives it. The server wants a client certificate.
func TestTheWayIntoEachInstallersPods(t *testing.T) {
	certificates := redistest.NewCertificates(t)
	files, roots := certificates.Files, certificates.Client.RootCAs
	member := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `{"state": "running", "role": "%d certificates"}`, len(r.TLS.PeerCertificates))
	}))
	member.TLS = &tls.Config{Certificates: certificates.Client.Certificates, ClientCAs: roots, ClientAuth: tls.VerifyClientCertIfGiven}
	member.StartTLS()
	defer member.Close()
	_, port, _ := net.SplitHostPort(member.Listener.Addr().String())
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		var reply any = corev1.Secret{Data: lo.Assign(files, map[string][]byte{"patroni.crt-combined": slices.Concat(files["tls.key"], files["tls.crt"]), "password": []byte("hush")})}
		if strings.Contains(r.URL.Path, "/configmaps/") {
			reply = corev1.ConfigMap{Data: map[string]string{"patroni.yaml": "restapi: {cafile: /etc/patroni/~postgres-operator/patroni.ca-roots, certfile: /etc/patroni/~postgres-operator/patroni.crt+key}"}}
		} else if strings.Contains(r.URL.Path, "/viewer/") {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		_ = json.NewEncoder(w).Encode(reply)
	}))
	defer api.Close()
	client, err := kube.Connect(&kube.Target{Config: &rest.Config{Host: api.URL}}, true, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	crunchy := `{metadata: {namespace: NS, labels: {postgres-operator.crunchydata.com/cluster: a, postgres-operator.crunchydata.com/instance: a-1, postgres-operator.crunchydata.com/patroni: a-ha}},
		spec: {containers: [{name: database, command: [patroni, /etc/patroni], env: [{name: PATRONI_RESTAPI_LISTEN, value: "*:PORT"}], volumeMounts: [{name: c, mountPath: /etc/patroni}]}],
		volumes: [{name: c, projected: {sources: [{configMap: {name: a-config, items: [{key: patroni.yaml, path: "~postgres-operator_cluster.yaml"}]}}, {secret: {name: a-1-certs, items: [
		{key: ca.crt, path: "~postgres-operator/patroni.ca-roots"}, {key: patroni.crt-combined, path: "~postgres-operator/patroni.crt+key"}]}}]}}]}}`
	for name, c := range map[string]struct{ pod, want string }{
		"Crunchy":                            {crunchy, "1 certificates, login false, may change true"},
		"Crunchy, with its Secret forbidden": {strings.ReplaceAll(crunchy, "NS", "viewer"), "0 certificates, login false, may change false"},
		"Zalando with TLS and a password": {`{metadata: {namespace: NS, annotations: {status: '{"conn_url": "postgres://a:5432/b", "api_url": "https://a:PORT/patroni"}'}},
			spec: {containers: [{name: postgres, image: ghcr.io/zalando/spilo-17, volumeMounts: [{name: c, mountPath: /tls}], env: [{name: SSL_RESTAPI_CA_FILE, value: /tls/ca.crt},
			{name: SSL_RESTAPI_CERTIFICATE_FILE, value: /tls/tls.crt}, {name: SSL_RESTAPI_PRIVATE_KEY_FILE, value: /tls/tls.key},
			{name: PATRONI_RESTAPI_PASSWORD, valueFrom: {secretKeyRef: {name: login, key: password}}}]}], volumes: [{name: c, secret: {secretName: tls}}]}}`, "1 certificates, login true, may change true"},
	} {
		pod := &corev1.Pod{Status: corev1.PodStatus{PodIP: "127.0.0.1"}}
		if err := yaml.UnmarshalStrict([]byte(strings.NewReplacer("\t", " ", "NS", "shop", "PORT", port).Replace(c.pod)), pod); err != nil {
			t.Fatal(err)
		}
		way, err := New(&podclient.Dialer{Client: client, Mode: "direct", Timeout: time.Minute}).readAccess(t.Context(), client.CoreV1(), pod)
		var reply status
		if err == nil {
			err = way.api.Decode(t.Context(), pod, podclient.Request{Path: "/patroni"}, &reply)
		}
		if got := fmt.Sprint(reply.Role, ", login ", way.authorization != "", ", may change ", way.noLogin == nil); err != nil || got != c.want {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

// From 3.0.4 a replica says itself whether it streams, which is all that its annotation has.
func TestANewerPatronisAnnotationTellsThatItDoesNotStream(t *testing.T) {
	for text, want := range map[string]string{
		`"version": "4.0.4", "replication_state": "streaming"`: "streaming", `"version": "4.0.4"`: "not streaming",
		`"version": "4.0.4", "replication_state": "in archive recovery"`: "not streaming", `"version": "3.0.2"`: "running",
	} {
		instances := make([]postgres.Instance, 2)
		for i, own := range []string{`"role": "primary"`, `"role": "replica", ` + text} {
			published, _ := annotationOf(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"status": `{"conn_url": "", "state": "running", "xlog_location": 9, ` + own + `}`}}})
			published.asStatus().describe(&instances[i])
		}
		if postgres.Relate(t.Context(), instances, defaultMaximumLag, nil); instances[1].State != want {
			t.Errorf("%s: got %q", text, instances[1].State)
		}
	}
}
