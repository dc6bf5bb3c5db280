package pods

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/ballast-ops/ballast/test/redistest"
)

// Each pod has the variables, mounts and paths that its installer's source gives it.
func TestTheWayIntoEachInstallersPods(t *testing.T) {
	const (
		fromSecret = "valueFrom: {secretKeyRef: {name: login, key: password}}"
		certs      = "{name: certs, secret: {secretName: certs}}"
	)
	certificates := redistest.NewCertificates(t)
	secrets := map[string]map[string][]byte{
		"certs": certificates.Files, "leaf": {"tls.crt": certificates.Files["tls.crt"], "tls.key": certificates.Files["tls.key"]},
		"login": {"password": []byte("hush"), "admin": []byte("hush\n"), "default-password": []byte("inline")},
	}
	configMaps := map[string]map[string]string{
		"ha": {"redis.conf": "port 0\ntls-port 6385\ntls-cert-file /tls-certs/tls.crt\ntls-ca-cert-file /tls-certs/ca.crt\nrequirepass replace-default-auth\nmasterauth replace-default-auth"},
		"init": {"init.sh": `  echo "tls-cert-file /tls/tls.crt"` + "\n" + `  echo "tls-ca-cert-file /tls/ca.crt"` + "\n" + `  echo "port 0"` + "\n" + `  echo "tls-port 6379"` + "\n" +
			`PASSWORD=$(get_user_password "default" "admin")`},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if strings.Contains(r.URL.Path, "/secrets/") {
			_ = json.NewEncoder(w).Encode(corev1.Secret{Data: secrets[path.Base(r.URL.Path)]})
		} else {
			_ = json.NewEncoder(w).Encode(corev1.ConfigMap{Data: configMaps[path.Base(r.URL.Path)]})
		}
	}))
	defer server.Close()
	client := corev1client.NewForConfigOrDie(&rest.Config{Host: server.URL, QPS: -1})
	valkeyHelm := func(secretPath string) string {
		return `{initContainers: [{name: init, command: [/scripts/init.sh], volumeMounts: [{name: scripts, mountPath: /scripts}, {name: login, mountPath: ` + secretPath + `}]}],
			containers: [{name: envoy-valkey, image: "valkey/valkey:9", command: [valkey-server], args: [/data/conf/valkey.conf], ports: [{name: tcp, containerPort: 6379}], volumeMounts: [{name: certs, mountPath: /tls}]}],
			volumes: [` + certs + `, {name: scripts, configMap: {name: init}}, {name: login, secret: {secretName: login}}]}`
	}
	for name, c := range map[string]struct {
		spec, user, password string
		port                 int
		secure               bool
	}{
		"OT-Container-Kit": {spec: `{containers: [{name: carts-leader, image: "quay.io/opstree/redis:v7.0.15", volumeMounts: [{name: certs, mountPath: /tls}], env: [{name: REDIS_PASSWORD, ` + fromSecret + `},
			{name: REDIS_PORT, value: "6380"}, {name: TLS_MODE, value: "true"}, {name: REDIS_TLS_CA_CERT, value: /tls/ca.crt}]}], volumes: [` + certs + `]}`, password: "hush", port: 6380, secure: true},
		"redis-ha": {spec: `{containers: [{name: redis, image: "redis:8", command: [redis-server], args: [/data/conf/redis.conf], env: [{name: AUTH, ` + fromSecret + `}],
			volumeMounts: [{name: config, mountPath: /readonly-config}, {name: certs, mountPath: /tls-certs}]}], volumes: [` + certs + `, {name: config, configMap: {name: ha}}]}`, password: "hush", port: 6385, secure: true},
		"Dragonfly": {spec: `{containers: [{name: dragonfly, image: dragonflydb/dragonfly, ports: [{name: redis, containerPort: 6379}], env: [{name: DFLY_requirepass, ` + fromSecret + `}],
			args: [--admin_port=9999, --no_tls_on_admin_port, --tls, --tls_cert_file=/etc/dragonfly-tls/tls.crt, --tls_key_file=/etc/dragonfly-tls/tls.key],
			volumeMounts: [{name: certs, mountPath: /etc/dragonfly-tls}]}], volumes: [{name: certs, secret: {secretName: leaf}}]}`, password: "hush", port: 6379, secure: true},
		"valkey-helm with a user's Secret": {spec: valkeyHelm("/valkey-users-secret"), password: "hush", port: 6379, secure: true},
		"valkey-helm with its own":         {spec: valkeyHelm("/valkey-auth-secret"), password: "inline", port: 6379, secure: true},
		"valkey-operator": {spec: `{containers: [{name: server, image: "valkey/valkey:9.0.0", env: [{name: VALKEY_USER, value: _operator}, {name: VALKEYCLI_AUTH, ` + fromSecret + `}]}]}`,
			user: "_operator", password: "hush", port: 6379},
		"Bitnami, released as oauth2-proxy": {spec: `{containers: [{name: oauth2-proxy-redis-cluster, image: bitnami/redis-cluster, ports: [{name: tcp-redis, containerPort: 7000}]}]}`, port: 7000},
	} {
		t.Run(name, func(t *testing.T) {
			pod := &corev1.Pod{}
			pod.Namespace = "shop"
			if err := yaml.UnmarshalStrict([]byte(strings.ReplaceAll(c.spec, "\t", " ")), &pod.Spec); err != nil {
				t.Fatal(err)
			}
			got, err := readAccess(t.Context(), client, pod)
			login := got.credentials
			if err != nil || !got.isServer || login.User != c.user || login.Password != c.password || got.port != c.port || c.secure != (login.TLS != nil) {
				t.Fatalf("got %q, %q, port %d, TLS %v: %v", login.User, login.Password, got.port, login.TLS != nil, err)
			}
			for _, presented := range []*redistest.Certificates{certificates, redistest.NewCertificates(t)} {
				state := tls.ConnectionState{PeerCertificates: []*x509.Certificate{presented.Client.Certificates[0].Leaf}}
				if c.secure && (login.TLS.VerifyConnection(state) == nil) != (presented == certificates) {
					t.Errorf("its own certificate (%v) is judged wrongly", presented == certificates)
				}
			}
		})
	}
}

func TestSidecarsAndSentinelsAreNoServers(t *testing.T) {
	for _, c := range []corev1.Container{
		{Name: "sentinel", Image: "redis:7.0", Ports: []corev1.ContainerPort{{ContainerPort: 26379}}},
		{Name: "proxy", Image: "envoyproxy/envoy", Ports: []corev1.ContainerPort{{ContainerPort: 6379}}},
		{Name: "redis", Image: "oliver006/redis_exporter"},
	} {
		if Server(&corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{c}}}) != nil {
			t.Errorf("%s of %s counts as a server", c.Name, c.Image)
		}
	}
}
