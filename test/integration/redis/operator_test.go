//go:build integration

package redis_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/ballast-ops/ballast/controllers/volumes"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/sandbox"
	"github.com/ballast-ops/ballast/internal/sandbox/node"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/redistest"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

var (
	redisResource = schema.GroupVersionResource{Group: "operators.cloud.tencent.com", Version: "v1alpha1", Resource: "redis"}
	installOnce   sync.Once
)

// An awkward password shows that it stays one word in the servers' configuration.
const firstPassword = `p w"\#1`

const clusterManifest = `
apiVersion: operators.cloud.tencent.com/v1alpha1
kind: Redis
metadata: {name: carts}
spec:
  mode: cluster
  size: 3
  global: {image: "redis:7.0", password: '` + firstPassword + `'}
  redisConfig: {cluster-node-timeout: 2000, appendfsync: "no"}
`

const withStorage = "  storage: {volumeClaimTemplate: {spec: {resources: {requests: {storage: 1Gi}}}}}\n"

// operated is a scene with our CRD.
type operated struct {
	scene
	user     *harness.User
	password string
}

func newOperated(t *testing.T) *operated {
	s := newScene(t)
	o := &operated{scene: s, user: s.user(), password: firstPassword}
	installOnce.Do(func() { o.user.Must("install", "--yes") })
	return o
}

func (s scene) user() *harness.User {
	return harness.NewUser(s, sandboxtest.Shared(s).Kubeconfig(), s.namespace)
}

func (o *operated) apply(manifest string, code int, text string) string {
	o.Helper()
	o.user.Stdin = manifest
	defer func() { o.user.Stdin = "" }()
	output := o.user.Expect(code, text, "apply", "-f", "-", "--yes").Output()
	if strings.Contains(output, firstPassword) {
		o.Errorf("the password is in the output:\n%s", output)
	}
	return output
}

func (o *operated) resources() dynamic.ResourceInterface {
	return sandboxtest.Dynamic(o).Resource(redisResource).Namespace(o.namespace)
}

func (o *operated) patch(name, patch string) {
	o.Helper()
	_, err := o.resources().Patch(o.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	o.must(err)
}

// status waits until the status, as Go prints it, has each of the texts.
func (o *operated) status(name string, texts ...string) {
	o.Helper()
	awaitStatus(o.T, o.resources(), name, texts...)
}

func awaitStatus(t *testing.T, resources dynamic.ResourceInterface, name string, texts ...string) {
	t.Helper()
	sandboxtest.Eventually(t, fmt.Sprint("the status has ", texts), func() error {
		object, err := resources.Get(t.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if status := fmt.Sprint(object.Object["status"]); slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(status, text) }) {
			return fmt.Errorf("it is %s", status)
		}
		return nil
	})
}

const ready = "status:True type:Ready"

func (s scene) pods() []corev1.Pod {
	list, err := sandboxtest.Client(s).CoreV1().Pods(s.namespace).List(s.Context(), metav1.ListOptions{})
	s.must(err)
	return list.Items
}

// replacePods deletes the named pods, or all, and waits for their successors.
func (s scene) replacePods(names ...string) {
	s.Helper()
	var old []types.UID
	before := s.pods()
	for _, pod := range before {
		if len(names) == 0 || slices.Contains(names, pod.Name) {
			old = append(old, pod.UID)
			s.must(sandboxtest.Client(s).CoreV1().Pods(s.namespace).Delete(s.Context(), pod.Name, metav1.DeleteOptions{}))
		}
	}
	sandboxtest.Eventually(s, "the pods are replaced", func() error {
		now := slices.DeleteFunc(s.pods(), func(pod corev1.Pod) bool {
			return slices.Contains(old, pod.UID) || pod.Status.Phase != corev1.PodRunning
		})
		if len(now) < len(before) {
			return fmt.Errorf("%d are", len(now))
		}
		return nil
	})
}

func (o *operated) client() *redis.ClusterClient {
	var addresses []string
	for _, pod := range o.pods() {
		if pod.Status.PodIP != "" && pod.DeletionTimestamp == nil {
			addresses = append(addresses, pod.Status.PodIP+":6379")
		}
	}
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addresses, Password: o.password, Protocol: 2})
	o.Cleanup(func() { _ = client.Close() })
	return client
}

const operatedKeys = 5000

func (o *operated) fill() {
	batch := o.client().Pipeline()
	for i := range operatedKeys {
		batch.Set(o.Context(), redistest.Key(i), redistest.Value(i), 0)
	}
	_, err := batch.Exec(o.Context())
	o.must(err)
}

func (o *operated) checkKeys() {
	o.Helper()
	batch := o.client().Pipeline()
	for i := range operatedKeys {
		batch.Get(o.Context(), redistest.Key(i))
	}
	replies, err := batch.Exec(o.Context())
	if err != nil || replies[operatedKeys-1].(*redis.StringCmd).Val() != redistest.Value(operatedKeys-1) {
		o.Fatalf("not every key is there: %v", err)
	}
}

func TestOperatorScalesAndResizes(t *testing.T) {
	o := newOperated(t)
	viewer := o.viewer()
	o.apply(clusterManifest+withStorage, 0, "redis/carts is running")
	o.apply(clusterManifest+withStorage, 0, "already as asked")
	o.status("carts", "phase:Running", "clusterSize:3", "podSize:3", "slotNum:5461", "role:slave", ready)
	o.fill()

	o.user.Must("scale", "redis/carts", "--shards", "4", "--yes")
	o.row(viewer, "carts", "has grown", even(4))
	// After these, the pods that leave hold no master of their own shard's making.
	o.user.Must("switchover", "pod/carts-master-0", "--yes")
	o.user.Must("switchover", "pod/carts-master-3", "--yes")
	o.user.Expect(0, "Scale redis/carts from 4 to 3", "scale", "redis/carts", "--shards", "3", "--yes")
	row := o.row(viewer, "carts", "has shrunk", even(3))
	for _, pod := range o.pods() {
		i := slices.IndexFunc(row.Nodes, func(node state.RedisNode) bool { return node.Pod == pod.Name })
		if label := pod.Labels["ballast.ops/redis-role"]; i >= 0 && (label == "master") != (row.Nodes[i].Role == state.RedisMaster) {
			t.Errorf("%s is a %s and is labelled %s", pod.Name, row.Nodes[i].Role, label)
		}
	}
	o.user.Must("scale", "redis/carts", "--shards", "4", "--yes")
	if row := o.row(viewer, "carts", "has grown over its old PVCs", even(4)); row.Keys != operatedKeys {
		t.Fatalf("it holds %d keys", row.Keys)
	}
	o.checkKeys()

	o.user.Expect(2, "ballast scale redis/carts", "scale", "sts/carts-master", "--shards", "5", "--yes")
	o.user.Expect(0, "its template is left alone", "resize", "sts/carts-master", "--size", "2Gi", "--dry-run")
	o.user.Expect(2, "cannot shrink from 1Gi to 512Mi; nothing was changed", "resize", "redis/carts", "--size", "512Mi", "--yes")
	before := o.pods()
	o.user.Must("resize", "redis/carts", "--size", "2Gi", "--yes")
	claims, err := sandboxtest.Client(t).CoreV1().PersistentVolumeClaims(o.namespace).List(t.Context(), metav1.ListOptions{})
	o.must(err)
	for _, claim := range claims.Items {
		if size := claim.Status.Capacity.Storage().String(); size != "2Gi" {
			t.Errorf("%s has %s", claim.Name, size)
		}
	}
	set, err := sandboxtest.Client(t).AppsV1().StatefulSets(o.namespace).Get(t.Context(), "carts-slave", metav1.GetOptions{})
	o.must(err)
	if size := set.Spec.VolumeClaimTemplates[0].Spec.Resources.Requests.Storage().String(); size != "2Gi" || len(claims.Items) != 8 {
		t.Errorf("the template has %s, and there are %d PVCs", size, len(claims.Items))
	}
	if !slices.EqualFunc(before, o.pods(), func(a, b corev1.Pod) bool { return a.UID == b.UID }) {
		t.Error("a pod was restarted")
	}
}

func TestOperatorGuardsAResize(t *testing.T) {
	o := newOperated(t)
	o.apply(strings.Replace(clusterManifest, "mode: cluster\n  size: 3", "mode: standalone", 1)+withStorage, 0, "redis/carts is running")
	for text, typed := range map[string]string{"4Gi": "", "5Gi": "carts"} {
		size, err := state.ParseSize(text)
		o.must(err)
		plan := o.plan(volumes.ResizeRequest{Target: o.ref("redis", "carts"), Size: size}).Plan
		if plan.TypedName != typed || len(plan.Table) != 2 || !slices.Equal(plan.Table[1][1:3], []string{"1Gi", text}) {
			t.Errorf("the plan for %s is %+v", text, plan)
		}
	}
	// The StatefulSet that replaces this one must keep the mark, or its pod would restart once more.
	const restartedAt = "kubectl.kubernetes.io/restartedAt"
	restart := fmt.Appendf(nil, `{"spec":{"template":{"metadata":{"annotations":{%q:"2025-01-01T00:00:00Z"}}}}}`, restartedAt)
	harness.OK(sandboxtest.Client(t).AppsV1().StatefulSets(o.namespace).Patch(t.Context(), "carts-standalone", types.MergePatchType, restart, metav1.PatchOptions{}))(t)
	o.user.Expect(0, "Growth cannot be undone", "resize", "redis/carts", "--size", "+1Gi", "--yes")
	if o.pods()[0].Annotations[restartedAt] == "" {
		t.Error("growing the volume restarted the pod")
	}
	o.user.Expect(2, "to add +1Gi on top, --size 3Gi", "resize", "redis/carts", "--size", "+1Gi", "--yes")
	o.user.Expect(2, "cannot shrink from 2Gi to 1Gi; nothing was changed", "resize", "redis/carts", "--size", "1Gi", "--yes")
	o.user.Expect(0, "already as asked", "resize", "redis/carts", "--size", "2Gi", "--yes")
}

func TestOperatorHealsAndRefuses(t *testing.T) {
	o := newOperated(t)
	o.apply(clusterManifest+withStorage, 0, "is running")
	o.fill()
	viewer := o.viewer()
	o.engine(state.Settings{Process: state.HeadlessProcess}).Watch()

	for patch, why := range map[string]string{
		`{"size":2}`:            "at least 3 shards",
		`{"mode":"standalone"}`: "spec.mode cannot change",
		`{"mode":"sentinel"}`:   "use cluster or standalone",
		`{"global":{"resources":{"limits":{"cpu":"lots"}}}}`:   `spec.global.resources.limits.cpu: "lots" is not a quantity`,
		`{"master":{"redisConfig":{"maxmemory":"1\nport 1"}}}`: "more than one line",
	} {
		o.patch("carts", `{"spec":`+patch+`}`)
		o.status("carts", "phase:Failed", why, "status:True type:OutofScope")
		o.row(viewer, "carts", "is refused", func(row state.RedisCluster) bool { return row.State == state.RedisRefused })
		o.patch("carts", `{"spec":{"size":3,"mode":"cluster","global":{"resources":null},"master":{"redisConfig":{"maxmemory":null}}}}`)
		o.status("carts", "phase:Running", ready)
	}
	o.apply(strings.Replace(clusterManifest, "size: 3", "size: 1", 1)+withStorage, 2, "at least 3 shards")
	o.apply(strings.Replace(clusterManifest, "size: 3", "size: 10000", 1)+withStorage, 2, "at most 1000 shards")
	o.apply(clusterManifest+"  sise: 4\n", 2, "sise")

	o.replacePods()
	o.row(viewer, "carts", "is whole at new addresses", func(row state.RedisCluster) bool {
		// Replicas may have taken over meanwhile, which changes the order of the nodes.
		address := o.pods()[0].Status.PodIP + ":"
		return even(3)(row) && slices.ContainsFunc(row.Nodes, func(n state.RedisNode) bool { return strings.HasPrefix(n.Address, address) })
	})
	o.checkKeys()

	// A master comes back with no data.
	o.must(sandboxtest.Client(t).CoreV1().PersistentVolumeClaims(o.namespace).Delete(t.Context(), "carts-master-carts-master-1", metav1.DeleteOptions{}))
	o.replacePods("carts-master-1")
	o.row(viewer, "carts", "has made a replica of the empty pod", func(row state.RedisCluster) bool {
		return even(3)(row) && slices.ContainsFunc(row.Nodes, func(n state.RedisNode) bool { return n.Pod == "carts-master-1" && n.InSync })
	})
	o.checkKeys()
}

func TestOperatorRollsReplicasFirst(t *testing.T) {
	o := newOperated(t)
	// With no storage, only the order of the restarts keeps the keys.
	o.apply(clusterManifest, 0, "is running")
	o.fill()
	before := o.pods()
	edited := strings.NewReplacer("redis:7.0", "redis:7.0.15", firstPassword, "second", `appendfsync: "no"`, `appendfsync: "no", maxmemory: 100mb`).Replace(clusterManifest)
	o.apply(edited, 0, "Restart the replicas one at a time")
	o.password = "second"
	o.checkKeys()
	for i, pod := range o.pods() {
		node := redis.NewClient(&redis.Options{Addr: pod.Status.PodIP + ":6379", Password: "second"})
		limit, old := node.ConfigGet(t.Context(), "maxmemory").Val()["maxmemory"], node.Do(t.Context(), "auth", firstPassword).Err()
		if _ = node.Close(); pod.UID == before[i].UID || pod.Spec.Containers[0].Image != "redis:7.0.15" || limit != "104857600" || old == nil {
			t.Errorf("%s runs %s with maxmemory %q; the old password gives %v", pod.Name, pod.Spec.Containers[0].Image, limit, old)
		}
	}
	secret, err := sandboxtest.Client(t).CoreV1().Secrets(o.namespace).Get(t.Context(), "carts", metav1.GetOptions{})
	if err != nil || len(secret.Data) != 1 || string(secret.Data["password"]) != "second" {
		t.Errorf("the Secret has %d keys: %v", len(secret.Data), err)
	}
}

func TestOperatorStandalone(t *testing.T) {
	o := newOperated(t)
	client := sandboxtest.Client(t)
	manifest := `
apiVersion: operators.cloud.tencent.com/v1alpha1
kind: Redis
metadata: {name: cache, annotations: {ballast.ops/password-secret: mine}}
spec:
  mode: standalone
  global: {image: "redis:7.0", resources: {limits: {cpu: 1, memory: 128Mi}}}
  standalone: {service: {type: NodePort}}
  redisExporter: {enabled: true, image: "redis-exporter:1"}
  nodeSelector: {kubernetes.io/os: linux}
  securityContext: {fsGroup: 7}
`
	o.apply(manifest, 2, "the Secret mine")
	_, err := client.CoreV1().Secrets(o.namespace).Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "mine"}, StringData: map[string]string{"password": "hush"}}, metav1.CreateOptions{})
	o.must(err)
	o.apply(manifest, 0, "is running")
	o.row(o.viewer(), "cache", "is shown", func(row state.RedisCluster) bool {
		return row.State == state.RedisOK && row.Mode == state.RedisStandalone && row.Target == o.ref("redis", "cache") && row.Nodes[0].MemoryLimit == 128<<20
	})
	service, err := client.CoreV1().Services(o.namespace).Get(t.Context(), "cache", metav1.GetOptions{})
	if err != nil || service.Spec.Type != corev1.ServiceTypeNodePort || len(service.Spec.Ports) != 2 {
		t.Errorf("the Service is %+v, %v", service.Spec, err)
	}
	pod := o.pods()[0]
	if len(pod.Spec.Containers) != 2 || *pod.Spec.SecurityContext.FSGroup != 7 || len(pod.Spec.NodeSelector) != 1 || strings.Contains(pod.String(), "hush") {
		t.Errorf("the pod is %s", pod.String())
	}
	o.user.Expect(2, "not in cluster mode", "scale", "redis/cache", "--shards", "3", "--yes")
	o.user.Expect(2, "does not run in cluster mode", "rebalance", "redis/cache", "--yes")

	// A server that answers behind a pod that is not Ready is of no use to its Service.
	patch := fmt.Sprintf(`{"metadata":{"annotations":{%q:"true"}}}`, node.UnreadyAnnotation)
	_, err = client.CoreV1().Pods(o.namespace).Patch(t.Context(), pod.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	o.must(err)
	sandboxtest.Eventually(t, "the pod is not Ready", func() error {
		if kube.PodReady(&o.pods()[0]) {
			return errors.New("it is")
		}
		return nil
	})
	o.apply(manifest, 1, "not Ready (cache-standalone-0)")
}

// The original CRD needs an API server of its own, since ours has the same name.
func TestOperatorUnderTheOriginalCRD(t *testing.T) {
	folder := filepath.Join(sandboxtest.Upstream(t), "redis-operator")
	sandboxtest.NeedRedis(t)
	t.Parallel()
	s := scene{T: t}
	own, err := sandbox.Start(t.Context(), sandbox.Options{})
	s.must(err)
	t.Cleanup(own.Stop)
	sandboxtest.InstallCRDOn(t, own.RESTConfig(), filepath.Join(folder, "operators.cloud.tencent.com_redis.yaml"))
	client := kubernetes.NewForConfigOrDie(own.RESTConfig())
	user := harness.NewUser(t, own.Kubeconfig(), sandboxtest.NamespaceOn(t, client))
	resources := dynamic.NewForConfigOrDie(own.RESTConfig()).Resource(redisResource).Namespace(user.Namespace)
	example := func(name string) string {
		text, err := os.ReadFile(filepath.Join(folder, name))
		s.must(err)
		return strings.ReplaceAll(string(text), "storageClassName: cbs", "")
	}

	user.Stdin = strings.Replace(example("redis-cluster-example.yaml"), "opstree/redis:v6.2", "redis:7.0", 1)
	watching := user.Start("apply", "-f", "-", "--yes")
	watching.WaitFor("does not do the work itself")
	watching.WaitFor("waiting for its operator")
	watching.Kill()
	if sets, err := client.AppsV1().StatefulSets(user.Namespace).List(t.Context(), metav1.ListOptions{}); err != nil || len(sets.Items) > 0 {
		t.Fatalf("it worked under another's CRD unasked: %v", err)
	}
	// The original operator shows itself only by its leader election.
	leases := client.CoordinationV1().Leases(user.Namespace)
	lease := harness.OK(leases.Create(t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: "6cab913b.cloud.tencent.com"},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("manager-0"), RenewTime: new(metav1.NowMicro())},
	}, metav1.CreateOptions{}))(t)
	user.Expect(0, "redis-operator is running", "apply", "-f", "-", "--dry-run", "--manage", "redis")
	s.must(leases.Delete(t.Context(), lease.Name, metav1.DeleteOptions{}))
	user.Expect(0, "is running", "apply", "-f", "-", "--yes", "--manage", "redis")
	awaitStatus(t, resources, "example-redis-cluster", "phase:Running", "clusterSize:3", "slotNum:5462", ready)
	object, err := resources.Get(t.Context(), "example-redis-cluster", metav1.GetOptions{})
	s.must(err)
	if nodes, _, _ := unstructured.NestedSlice(object.Object, "status", "redisNodes"); len(nodes) != 6 {
		t.Errorf("redisNodes = %v", nodes)
	}

	// The sandbox cannot run that image's entrypoint, so only what it is given is checked.
	user.Stdin = example("redis-standalone-example.yaml")
	user.Expect(0, "is running", "apply", "-f", "-", "--yes", "--manage", "redis")
	pod, err := client.CoreV1().Pods(user.Namespace).Get(t.Context(), "example-redis-standalone-0", metav1.GetOptions{})
	s.must(err)
	server := pod.Spec.Containers[0]
	for _, want := range []string{"SERVER_MODE,Value:standalone", "SETUP_MODE,Value:standalone", "PERSISTENCE_ENABLED,Value:true", "Name:REDIS_PASSWORD", "healthcheck.sh"} {
		if !strings.Contains(server.String(), want) || len(server.Args) > 0 {
			t.Errorf("no %s in %s", want, server.String())
		}
	}
}
