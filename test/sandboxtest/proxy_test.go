//go:build integration

package sandboxtest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

func proxied(t *testing.T) (*Proxy, kubernetes.Interface) {
	proxy := NewProxy(t, Shared(t).RESTConfig())
	return proxy, kubernetes.NewForConfigOrDie(ConfigFrom(t, proxy.Kubeconfig()))
}

func TestProxyBreaksAndMendsItsLink(t *testing.T) {
	proxy, client := proxied(t)
	get := func(within time.Duration) error {
		ctx, cancel := context.WithTimeout(t.Context(), within)
		defer cancel()
		return client.CoreV1().RESTClient().Get().AbsPath("/version").MaxRetries(0).Do(ctx).Error()
	}
	changes, err := client.CoreV1().Namespaces().Watch(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
	must(t, err)
	if first := <-changes.ResultChan(); first.Type != "ADDED" {
		t.Fatalf("the watch began with %v", first)
	}

	proxy.Freeze()
	if err := get(300 * time.Millisecond); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a frozen link gave %v", err)
	}
	proxy.Mend()
	must(t, get(timeout))

	proxy.Delay(200 * time.Millisecond)
	start := time.Now()
	must(t, get(timeout))
	if took := time.Since(start); took < 200*time.Millisecond {
		t.Errorf("a delayed request took %s", took)
	}

	proxy.Cut()
	for range changes.ResultChan() { // The cut ends the watch.
	}
	if err := get(timeout); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a cut link gave %v", err)
	}
	proxy.Mend()
	must(t, get(timeout))
}

func TestProxyCutsAfterAWriteIsApplied(t *testing.T) {
	ctx, namespace := t.Context(), Namespace(t)
	proxy, client := proxied(t)
	seen := make(chan string, 10)
	proxy.AfterWrite(func(n int, r Request) {
		seen <- fmt.Sprintf("%d %s lease=%t dry=%t", n, r.Method, r.Lease, r.DryRun)
		if n == 2 {
			proxy.Cut()
		}
	})
	configMaps := client.CoreV1().ConfigMaps(namespace)
	create := func(name string, options metav1.CreateOptions) error {
		_, err := configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, options)
		return err
	}
	dryRun := []string{metav1.DryRunAll}
	must(t, create("a", metav1.CreateOptions{DryRun: dryRun}))
	must(t, create("a", metav1.CreateOptions{}))
	must(t, configMaps.Delete(ctx, "a", metav1.DeleteOptions{DryRun: dryRun}))
	_, err := client.CoordinationV1().Leases(namespace).Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{})
	must(t, err)
	if create("a", metav1.CreateOptions{}) == nil || create("b", metav1.CreateOptions{}) == nil {
		t.Fatal("a duplicate, or the write that the link was cut after, succeeded")
	}
	_, err = Client(t).CoreV1().ConfigMaps(namespace).Get(ctx, "b", metav1.GetOptions{})
	must(t, err)

	var got []string
	for len(seen) > 0 {
		got = append(got, <-seen)
	}
	want := []string{
		"0 POST lease=false dry=true", "1 POST lease=false dry=false", "0 DELETE lease=false dry=true",
		"0 POST lease=true dry=false", "2 POST lease=false dry=false",
	}
	if !slices.Equal(got, want) {
		t.Errorf("the hook saw %q, want %q", got, want)
	}
	if requests := proxy.Requests(); len(requests) != 6 || !strings.HasSuffix(requests[2].Path, "/configmaps/a") || requests[0].Query.Get("dryRun") != "All" {
		t.Errorf("recorded %v", requests)
	}
}

func TestProxyPassesUpgrades(t *testing.T) {
	proxy, _ := proxied(t)
	config := proxy.RESTConfig()
	tlsConfig, err := rest.TLSConfigFor(config)
	must(t, err)
	dialer := websocket.Dialer{TLSClientConfig: tlsConfig}
	url := "wss" + strings.TrimPrefix(config.Host, "https") + "/api/v1/namespaces?watch=true&resourceVersion=0"
	socket, _, err := dialer.DialContext(t.Context(), url, http.Header{"Authorization": {"Bearer " + config.BearerToken}, "Origin": {config.Host}})
	must(t, err)
	defer func() { _ = socket.Close() }()
	if _, message, err := socket.ReadMessage(); !strings.Contains(string(message), `"ADDED"`) {
		t.Errorf("read %q, %v", message, err)
	}
}
