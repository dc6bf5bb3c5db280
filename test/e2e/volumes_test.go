//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// needExpansion skips where the default class cannot grow, as on a plain kind cluster.
func needExpansion(t testing.TB, client kubernetes.Interface) {
	classes, err := client.StorageV1().StorageClasses().List(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	for _, class := range classes.Items {
		if class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" && class.AllowVolumeExpansion != nil && *class.AllowVolumeExpansion {
			return
		}
	}
	t.Skip("the cluster's default storage class does not allow expansion")
}

// podsAndClaims changes if a container restarts, or a pod or PVC is replaced or being deleted.
func podsAndClaims(t testing.TB, client kubernetes.Interface, namespace string) string {
	pods, err := client.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	claims, err := client.CoreV1().PersistentVolumeClaims(namespace).List(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	var all []string
	for _, pod := range pods.Items {
		all = append(all, fmt.Sprint(pod.UID, pod.DeletionTimestamp, pod.Status.ContainerStatuses[0].ContainerID))
	}
	for _, claim := range claims.Items {
		all = append(all, fmt.Sprint(claim.UID, claim.DeletionTimestamp))
	}
	return strings.Join(all, "\n")
}

func wantVolumes(t testing.TB, user *harness.User, count int, size string) {
	t.Helper()
	rows := harness.Get[state.Volume](user, "volumes")
	for _, row := range rows {
		if row.Phase != state.VolumeModified || row.Capacity != size || row.TemplateSize != size {
			t.Errorf("want it Modified at %s, got %+v", size, row)
		}
	}
	if len(rows) != count {
		t.Errorf("got %d PVCs, want %d", len(rows), count)
	}
}

func TestResizeRestartsNoContainer(t *testing.T) {
	t.Parallel()
	user, client := onCluster(t)
	needExpansion(t, client)
	sandboxtest.StatefulSet(t, client, user.Namespace, "db", sandboxtest.StatefulSetSpec{
		Replicas: 2, Claims: []sandboxtest.Claim{{Name: "data", Size: "1Gi"}},
		Mutate: func(set *appsv1.StatefulSet) {
			set.Spec.PersistentVolumeClaimRetentionPolicy = &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{WhenDeleted: "Delete", WhenScaled: "Delete"}
		},
	})
	before := podsAndClaims(t, client, user.Namespace)
	user.Must("resize", "sts/db", "--size", "2Gi", "--yes")
	wantVolumes(t, user, 2, "2Gi")
	if after := podsAndClaims(t, client, user.Namespace); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
}

// pdScript stands in for PD, one request a run. Its one store loses a leader at each reading while evicted.
const pdScript = `
read -r method path rest
length=0
while read -r name value && [ ${#name} -gt 1 ]; do [ "$name" = Content-Length: ] && length=${value%?}; done
head -c "$length" >/dev/null
case "$method ${path#/pd/api/v1}" in
"GET /stores")
  leaders=$(cat /state/leaders)
  [ -e /state/evicting ] && [ $leaders -gt 0 ] && echo $((leaders - 1)) >/state/leaders
  body='{"stores":[{"store":{"id":1,"address":"basic-tikv-0:20160","state_name":"Up"},"status":{"leader_count":'$leaders'}}]}' ;;
"GET /schedulers") [ -e /state/evicting ] && body='["evict-leader-scheduler-1"]' || body='[]' ;;
"POST /schedulers") touch /state/evicting ;;
"DELETE /schedulers/evict-leader-scheduler-1") rm /state/evicting ;;
"GET /outcome") body="$(ls /state) $(cat /state/leaders)" ;;
esac
printf 'HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s' ${#body} "$body"
`

func TestLeadersAreEvictedThroughAPortForward(t *testing.T) {
	t.Parallel()
	user, client := onCluster(t)
	needExpansion(t, client)
	config := sandboxtest.ConfigFrom(t, user.Kubeconfig)
	sandboxtest.InstallCRDOn(t, config, "../integration/volumes/testdata/tidbclusters.yaml")
	cluster := &unstructured.Unstructured{}
	err := cluster.UnmarshalJSON([]byte(`{"apiVersion":"pingcap.com/v1alpha1","kind":"TidbCluster","metadata":{"name":"basic"},"spec":{"tikv":{"requests":{"storage":"1Gi"}}}}`))
	if err == nil {
		clusters := schema.GroupVersionResource{Group: "pingcap.com", Version: "v1alpha1", Resource: "tidbclusters"}
		_, err = dynamic.NewForConfigOrDie(config).Resource(clusters).Namespace(user.Namespace).Create(t.Context(), cluster, metav1.CreateOptions{})
	}
	if err != nil {
		t.Fatal(err)
	}
	sandboxtest.StatefulSet(t, client, user.Namespace, "basic-pd", sandboxtest.StatefulSetSpec{Replicas: 1, Mutate: func(set *appsv1.StatefulSet) {
		set.Spec.Template.Labels["app.kubernetes.io/component"] = "pd"
		main := &set.Spec.Template.Spec.Containers[0]
		// Kubernetes expands $(...) in a value.
		main.Env = []corev1.EnvVar{{Name: "SCRIPT", Value: strings.ReplaceAll(pdScript, "$", "$$")}}
		main.Args = []string{"sh", "-c", `mkdir /state; echo 3 >/state/leaders; printf %s "$SCRIPT" >/pd.sh; exec nc -ll -p 2379 -e sh /pd.sh`}
	}})
	sandboxtest.StatefulSet(t, client, user.Namespace, "basic-tikv", sandboxtest.StatefulSetSpec{Replicas: 2, Claims: []sandboxtest.Claim{{Name: "tikv", Size: "1Gi"}}})

	user.Must("resize", "tc/basic", "--member", "tikv", "--size", "2Gi", "--evict-leaders", "--yes")
	wantVolumes(t, user, 2, "2Gi")
	outcome, err := client.CoreV1().Pods(user.Namespace).ProxyGet("http", "basic-pd-0", "2379", "/outcome", nil).DoRaw(t.Context())
	if err != nil || string(outcome) != "leaders 0" {
		t.Errorf("want no leader and no eviction left, got %q, %v", outcome, err)
	}
}

// BenchmarkResize sets the whole command against the driver's own time, which runs for each PVC
// from its new request to its new capacity.
func BenchmarkResize(b *testing.B) {
	const pods = 5
	user, client := onCluster(b)
	needExpansion(b, client)
	sandboxtest.StatefulSet(b, client, user.Namespace, "db", sandboxtest.StatefulSetSpec{Replicas: pods, Claims: []sandboxtest.Claim{{Name: "data", Size: "1Gi"}}})
	changes, err := client.CoreV1().PersistentVolumeClaims(user.Namespace).Watch(b.Context(), metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		b.Fatal(err)
	}
	defer changes.Stop()
	grew := make(chan time.Duration, pods)
	go func() {
		defer close(grew)
		asked := map[string]time.Time{}
		for change := range changes.ResultChan() {
			claim, ok := change.Object.(*corev1.PersistentVolumeClaim)
			if !ok {
				return
			}
			since, growing := asked[claim.Name]
			if short := claim.Status.Capacity.Storage().Cmp(*claim.Spec.Resources.Requests.Storage()) < 0; short && !growing {
				asked[claim.Name] = time.Now()
			} else if !short && growing {
				delete(asked, claim.Name)
				grew <- time.Since(since)
			}
		}
	}()
	var inDriver time.Duration
	for size := 2; b.Loop(); size++ {
		user.Must("resize", "sts/db", "--size", fmt.Sprint(size, "Gi"), "--yes")
		for range pods {
			took, watching := <-grew
			if !watching {
				b.Fatal("the watch on the PVCs ended")
			}
			inDriver += took
		}
	}
	b.ReportMetric(inDriver.Seconds()/float64(b.N*pods), "driver-s/pod")
	b.ReportMetric((b.Elapsed()-inDriver).Seconds()/float64(b.N*pods), "added-s/pod")
}
