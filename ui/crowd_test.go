package ui

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// crowd stands in for an API server with more pods than etcd could take in a benchmark's time. Each
// pod has a claim, and three make a workload.
type crowd struct {
	*httptest.Server
	size     int
	restarts int32
	// replaced holds the UIDs of the pods that have taken another's place.
	replaced map[int]types.UID
	changes  chan metav1.WatchEvent
}

func newCrowd(b *testing.B, size int) *crowd {
	c := &crowd{size: size, replaced: map[int]types.UID{}, changes: make(chan metav1.WatchEvent)}
	c.Server = httptest.NewServer(c)
	b.Cleanup(c.Close)
	return c
}

func crowdMeta(kind, prefix string, i int) metav1.ObjectMeta {
	workload, role := fmt.Sprintf("db%05d", i/3), []string{"leader", "follower", "follower"}[i%3]
	return metav1.ObjectMeta{
		Namespace: "load", Name: fmt.Sprint(prefix, workload, "-", i%3), UID: types.UID(fmt.Sprint(kind, "-", i)), ResourceVersion: "1",
		Labels: map[string]string{"app.kubernetes.io/instance": workload, "apps.kubeblocks.io/component-name": "db", "kubeblocks.io/role": role},
	}
}

func crowdPod(i int) corev1.Pod {
	claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: crowdMeta("", "data-", i).Name}
	return corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: crowdMeta("pod", "", i),
		Spec: corev1.PodSpec{
			NodeName: "node", Containers: []corev1.Container{{Name: "database", Image: "database:16"}, {Name: "exporter", Image: "exporter:1"}},
			Volumes: []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: claim}}},
		},
		Status: corev1.PodStatus{
			Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
			ContainerStatuses: []corev1.ContainerStatus{{Name: "database", Ready: true}, {Name: "exporter", Ready: true}},
		},
	}
}

func crowdClaim(i int) corev1.PersistentVolumeClaim {
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("10Gi")}
	return corev1.PersistentVolumeClaim{
		ObjectMeta: crowdMeta("claim", "data-", i),
		Spec:       corev1.PersistentVolumeClaimSpec{Resources: corev1.VolumeResourceRequirements{Requests: size}},
		Status:     corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, Capacity: size},
	}
}

// restart sends a change of one pod, and gives its new count of restarts.
func (c *crowd) restart(i int) int32 {
	c.send("MODIFIED", i)
	return c.restarts
}

func (c *crowd) replace(i int) {
	c.send("DELETED", i)
	c.replaced[i] = types.UID(fmt.Sprint("new-", c.restarts))
	c.send("ADDED", i)
}

func (c *crowd) send(kind string, i int) {
	c.restarts++
	pod := crowdPod(i)
	pod.UID = cmp.Or(c.replaced[i], pod.UID)
	pod.ResourceVersion, pod.Status.ContainerStatuses[0].RestartCount = fmt.Sprint(1+c.restarts), c.restarts
	c.changes <- metav1.WatchEvent{Type: kind, Object: runtime.RawExtension{Object: &pod}}
}

func (c *crowd) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	out, query, plural := json.NewEncoder(w), r.URL.Query(), path.Base(r.URL.Path)
	if query.Has("watch") {
		changes := c.changes
		if plural != "pods" {
			changes = nil
		}
		for http.NewResponseController(w).Flush() == nil {
			select {
			case event := <-changes:
				_ = out.Encode(event)
			case <-r.Context().Done():
				return
			}
		}
	}
	from, _ := strconv.Atoi(query.Get("continue"))
	limit, _ := strconv.Atoi(query.Get("limit"))
	until, page := min(from+limit, c.size), metav1.ListMeta{ResourceVersion: "1"}
	if until < c.size {
		page.Continue = fmt.Sprint(until)
	}
	pods, claims := corev1.PodList{ListMeta: page}, corev1.PersistentVolumeClaimList{ListMeta: page}
	for i := from; i < until; i++ {
		pods.Items, claims.Items = append(pods.Items, crowdPod(i)), append(claims.Items, crowdClaim(i))
	}
	switch plural {
	case "pods":
		_ = out.Encode(pods)
	case "persistentvolumeclaims":
		_ = out.Encode(claims)
	default:
		_ = out.Encode(struct{}{})
	}
}
