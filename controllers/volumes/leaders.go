package volumes

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/volumes/tidb"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

const (
	// The operator keeps another key for its own evictions; this one is for people.
	evictAnnotation  = "tidb.pingcap.com/evict-leader"
	expiryAnnotation = "tidb.pingcap.com/tikv-evict-leader-expiration-time"
	// evictionLife is how long the operator keeps an eviction after ballast last renewed it.
	evictionLife = 10 * time.Minute
)

func (s *Controller) leaderControl(ctx context.Context, ref state.Ref, byOperator bool) (leaderControl, error) {
	if byOperator {
		return &throughOperator{Controller: s, ref: ref}, nil
	}
	cluster, err := s.readCluster(ctx, ref)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", ref, err)
	}
	var secure *tls.Config
	if cluster.Spec.TLSCluster.Enabled {
		if secure, err = s.pdCredentials(ctx, cluster); err != nil {
			return nil, err
		}
	}
	dial := func(ctx context.Context) (net.Conn, error) { return s.dialPD(ctx, cluster) }
	return throughPD{tidb.NewPD(cluster.StatefulSet("pd")+"."+ref.Namespace, secure, dial), ref.Namespace}, nil
}

func (s *Controller) pdCredentials(ctx context.Context, cluster *tidb.Cluster) (*tls.Config, error) {
	name := cluster.Name + "-cluster-client-secret"
	secret, err := s.Client.CoreV1().Secrets(cluster.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot read PD's client certificate: %w", err)
	}
	pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	authority := x509.NewCertPool()
	if err != nil || !authority.AppendCertsFromPEM(secret.Data["ca.crt"]) {
		return nil, fmt.Errorf("secret/%s lacks a usable tls.crt, tls.key or ca.crt", name)
	}
	return &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: authority}, nil
}

// dialPD takes any ready member, since each passes requests on to PD's leader.
func (s *Controller) dialPD(ctx context.Context, cluster *tidb.Cluster) (net.Conn, error) {
	pods, err := s.Client.CoreV1().Pods(cluster.Namespace).List(ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/component=pd"})
	if err != nil {
		return nil, err
	}
	err = fmt.Errorf("no pod of sts/%s is ready", cluster.StatefulSet("pd"))
	for i := range pods.Items {
		pod := &pods.Items[i]
		if set, _ := kube.SplitOrdinal(pod.Name); set != cluster.StatefulSet("pd") || !kube.PodReady(pod) {
			continue
		}
		var conn net.Conn
		if s.DialDirect {
			conn, err = new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(tidb.PDPort)))
		} else {
			conn, err = s.Client.DialPod(ctx, pod.Namespace, pod.Name, tidb.PDPort)
		}
		if err == nil {
			return conn, nil
		}
	}
	return nil, err
}

// throughPD moves leaders where no operator runs.
type throughPD struct {
	pd        *tidb.PD
	namespace string
}

func (t throughPD) storeOf(ctx context.Context, pod string) (tidb.Store, bool, error) {
	return t.pd.StoreOf(ctx, pod, t.namespace)
}

func (t throughPD) stores(ctx context.Context) ([]workload.Member, error) { return t.pd.Members(ctx) }

func (t throughPD) evict(ctx context.Context, e eviction, store tidb.Store) error {
	if store.Evicting || store.ID != e.Store {
		return nil
	}
	return t.pd.Evict(ctx, e.Store)
}

func (t throughPD) restore(ctx context.Context, e eviction) error { return t.pd.Restore(ctx, e.Store) }
func (t throughPD) close()                                        { t.pd.Close() }

// throughOperator asks the operator to move leaders, by an annotation that expires.
type throughOperator struct {
	*Controller
	ref     state.Ref
	renewed time.Time
}

func (t *throughOperator) storeOf(ctx context.Context, pod string) (tidb.Store, bool, error) {
	cluster, err := t.readCluster(ctx, t.ref)
	if err != nil {
		return tidb.Store{}, false, fmt.Errorf("cannot read %s: %w", t.ref, err)
	}
	store, found := cluster.StoreOf(pod)
	return store, found, nil
}

func (t *throughOperator) stores(ctx context.Context) ([]workload.Member, error) {
	cluster, err := t.readCluster(ctx, t.ref)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", t.ref, err)
	}
	return cluster.Members(), nil
}

func (t *throughOperator) evict(ctx context.Context, e eviction, _ tidb.Store) error {
	if time.Since(t.renewed) < evictionLife/2 {
		return nil
	}
	err := t.annotate(ctx, e.Pod, annotations{evictAnnotation: new("none"), expiryAnnotation: new(time.Now().Add(evictionLife).UTC().Format(time.RFC3339))})
	if err == nil {
		t.renewed = time.Now()
	}
	return err
}

func (t *throughOperator) restore(ctx context.Context, e eviction) error {
	t.renewed = time.Time{}
	return t.annotate(ctx, e.Pod, annotations{evictAnnotation: nil, expiryAnnotation: nil})
}

func (t *throughOperator) close() {}

func (t *throughOperator) annotate(ctx context.Context, pod string, edits annotations) error {
	body, _ := json.Marshal(annotate(edits)) // API types always encode
	_, err := t.Client.CoreV1().Pods(t.ref.Namespace).Patch(ctx, pod, types.MergePatchType, body, metav1.PatchOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("cannot annotate pod/%s: %w", pod, err)
	}
	return nil
}
