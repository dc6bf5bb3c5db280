//go:build integration

package redis_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	goredis "github.com/redis/go-redis/v9"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/redis"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/redistest"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

var threeShards = sandboxtest.RedisSpec{Slots: []int{5461, 5462, 5461}, Replicas: 1, Keys: 5000}

func (s scene) checkLedger(ledger *redistest.Ledger) redistest.Audit {
	s.Helper()
	audit, err := ledger.Audit()
	if err != nil || audit.Writes == 0 || len(audit.Lost)+len(audit.Resurrected)+len(audit.Unseen) > 0 {
		s.Fatalf("audit: %+v, %v", audit, err)
	}
	return audit
}

func TestScaleAndSwitchOverUnderWrites(t *testing.T) {
	s := newScene(t)
	carts, viewer, user := s.cluster("carts", threeShards), s.viewer(), s.user()
	client := &struct{ goredis.Cmdable }{carts.Client(t)}
	ledger, err := redistest.StartLedger(client, 1)
	s.must(err)
	defer ledger.Stop()
	user.Expect(2, "at least 3 shards", "scale", "sts/carts", "--shards", "2", "--yes")
	user.Expect(0, "already has 3", "scale", "sts/carts", "--shards", "3", "--yes")
	for shards, typed := range map[int]string{12: "", 13: "carts"} {
		if plan := s.plan(redis.ScaleRequest{Target: s.ref("sts", "carts"), Shards: shards}).Plan; plan.TypedName != typed {
			t.Errorf("growing to %d shards asks for %q", shards, plan.TypedName)
		}
	}

	// A scale that is killed is finished by the same command.
	first := user.Start("scale", "sts/carts", "--shards", "4", "--yes")
	s.row(viewer, "carts", "is growing", func(row state.RedisCluster) bool { return len(row.Nodes) == 8 })
	first.Kill()
	user.Must("scale", "sts/carts", "--shards", "4", "--yes")
	row := s.row(viewer, "carts", "has grown", even(4))

	node := row.Nodes[0].Host
	user.Expect(0, "Hand carts-0 over", "switchover", "node/"+node, "--yes")
	s.row(viewer, "carts", "has no master on "+node, func(row state.RedisCluster) bool {
		return even(4)(row) && !slices.ContainsFunc(row.Nodes, func(n state.RedisNode) bool { return n.Host == node && n.Role == state.RedisMaster })
	})
	user.Expect(0, "nothing to hand over", "switchover", "pod/carts-0", "--yes")

	plan := s.plan(redis.ScaleRequest{Target: s.ref("sts", "carts"), Shards: 3})
	if plan.Plan.TypedName != "carts" {
		t.Errorf("removing a shard asks for %q", plan.Plan.TypedName)
	}
	s.execute(plan)
	s.row(viewer, "carts", "has shrunk", even(3))
	// The writers' client reloads its slot map lazily, and may still dial a pod that
	// has gone. The audit reads through one that knows only the pods that stay.
	ledger.Stop()
	sandboxtest.Eventually(t, "the last pods have gone", func() error {
		if pods := s.pods(); len(pods) != 6 {
			return fmt.Errorf("there are %d pods", len(pods))
		}
		return nil
	})
	client.Cmdable = carts.Client(t)
	audit := s.checkLedger(ledger)
	user.Must("scale", "sts/carts", "--shards", "4", "--yes")
	if row := s.row(viewer, "carts", "has grown over its old PVCs", even(4)); row.Keys != int64(5000+audit.Present) {
		t.Errorf("it holds %d keys, not %d", row.Keys, 5000+audit.Present)
	}
	s.must(carts.CheckKeys(t.Context()))
}

func TestRepairAndHeal(t *testing.T) {
	s := newScene(t)
	carts, viewer, user := s.cluster("carts", threeShards), s.viewer(), s.user()
	// The nodes of a new cluster may disagree for a moment.
	harness.Becomes(t, "carts needs no repair\n", func() string { return user.Run("repair", "sts/carts", "--yes").Output() })

	source, target := carts.Node(t, 0), carts.Node(t, 1)
	s.must(target.Do(t.Context(), "cluster", "setslot", 7, "importing", source.ClusterMyID(t.Context()).Val()).Err())
	s.row(viewer, "carts", "shows the open slot", func(row state.RedisCluster) bool { return state.CountSlots(row.Open) == 1 && row.Troubled })
	user.Expect(2, "something else may be resharding it", "rebalance", "sts/carts", "--weight", "carts-0=2", "--yes")
	user.Expect(2, "has slot 7 open", "switchover", "pod/carts-0", "--yes")
	user.Expect(0, "Close slot 7 on carts-1", "repair", "pod/carts-4", "--yes")

	// All go before any returns, or those that overlap would pass the new addresses on.
	for _, replicas := range []int{0, 6} {
		patch := fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas)
		harness.OK(sandboxtest.Client(t).AppsV1().StatefulSets(s.namespace).Patch(t.Context(), "carts", types.MergePatchType, patch, metav1.PatchOptions{}))(t)
		harness.Becomes(t, fmt.Sprint(replicas), func() string { return fmt.Sprint(len(s.pods())) })
	}
	s.row(viewer, "carts", "shows the old addresses", func(row state.RedisCluster) bool { return len(row.StaleAddresses) == 6 })
	refusal := user.Expect(2, "old addresses", "rebalance", "sts/carts", "--weight", "carts-0=2", "--yes").Output()
	if !strings.Contains(refusal, "; run `ballast repair sts/carts") {
		t.Errorf("it does not say to repair: %s", refusal)
	}
	s.engine(state.Settings{Process: state.HeadlessProcess}).Watch()
	annotate := `{"metadata":{"annotations":{"ballast.ops/heal":"true"}}}`
	_, err := sandboxtest.Client(t).AppsV1().StatefulSets(s.namespace).Patch(t.Context(), "carts", types.MergePatchType, []byte(annotate), metav1.PatchOptions{})
	s.must(err)
	s.row(viewer, "carts", "is healed", func(row state.RedisCluster) bool { return row.State == state.RedisOK })
	s.must(carts.CheckKeys(t.Context()))
}

func TestSecondMoverIsRefusedUnderAnyName(t *testing.T) {
	s := newScene(t)
	carts := s.cluster("carts", sandboxtest.RedisSpec{Slots: []int{16000, 192, 192}, Keys: 5000})
	// Holding the source's writes keeps the first mover at work for as long as the test needs.
	source := carts.Node(t, 0)
	s.must(source.Do(t.Context(), "client", "pause", 100_000, "write").Err())
	first := s.user().Start("rebalance", "sts/carts", "--method", "classic", "--yes")
	sandboxtest.Eventually(t, "the first mover is sending a key", func() error {
		if clients := source.ClientList(t.Context()).Val(); !strings.Contains(clients, "cmd=migrate") {
			return fmt.Errorf("%s", clients)
		}
		return nil
	})
	other := s.user()
	other.Expect(2, "another ballast", "rebalance", "pod/carts-1", "--yes")
	other.Expect(2, "another ballast", "repair", "redis/carts", "--yes")
	other.Env = []string{"REDISCLI_AUTH=" + carts.Password}
	other.Expect(2, "another ballast", "rebalance", "redis://"+carts.Node(t, 2).Options().Addr, "--yes")

	name := strings.Fields(strings.Split(other.Must("get", "operations").Stdout, "\n")[1])[0]
	cancel := other.Start("cancel", name, "--yes")
	sandboxtest.Eventually(t, "the cancel is stored", func() error {
		journal, err := sandboxtest.Client(t).CoreV1().ConfigMaps(s.namespace).Get(t.Context(), "ballast-"+name, metav1.GetOptions{})
		if err == nil && strings.Contains(journal.String(), carts.Password) {
			t.Fatal("the password is in the journal")
		}
		if err == nil && journal.Annotations["ballast.ops/cancelled-by"] == "" {
			return fmt.Errorf("its annotations are %v", journal.Annotations)
		}
		return err
	})
	s.must(source.Do(t.Context(), "client", "unpause").Err())
	if result := cancel.Wait(); result.Code != 0 {
		t.Fatalf("cancel: %+v; the mover: %s", result, first.Output())
	}
	first.Wait()
	s.row(s.viewer(), "carts", "has no open slot", func(row state.RedisCluster) bool { return row.State == state.RedisOK })
	s.must(carts.CheckKeys(t.Context()))
}

// serve starts pods that run a Redis server with some arguments.
func (s scene) serve(name string, replicas int32, labels map[string]string, edit func(*corev1.PodSpec, *corev1.Container)) {
	sandboxtest.StatefulSet(s, sandboxtest.Client(s), s.namespace, name, sandboxtest.StatefulSetSpec{Replicas: replicas, Mutate: func(set *appsv1.StatefulSet) {
		for key, value := range labels {
			set.Spec.Template.Labels[key] = value
		}
		pod := &set.Spec.Template.Spec
		pod.Containers[0].Image, pod.Containers[0].Command, pod.Containers[0].Args = "redis:7.0", nil, nil
		edit(pod, &pod.Containers[0])
	}})
}

func (s scene) secret(name string, data map[string][]byte) {
	_, err := sandboxtest.Client(s).CoreV1().Secrets(s.namespace).Create(s.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}, metav1.CreateOptions{})
	s.must(err)
}

func mountSecret(pod *corev1.PodSpec, c *corev1.Container, name, path string) {
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: name}}})
	c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: path})
}

func fromSecret(variable, name, key string) corev1.EnvVar {
	return corev1.EnvVar{Name: variable, ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: name}, Key: key}}}
}

// These pods have the labels and references of each installer, around a plain server.
func TestOtherInstallers(t *testing.T) {
	s := newScene(t)
	files := redistest.NewCertificates(t).Files
	files["redis-password"], files["username"] = []byte("hush\n"), []byte("admin")
	files["password"] = []byte("hush")
	s.secret("keys", files)
	// The servers get their password from a variable that ballast has no reason to read.
	hidden := fromSecret("X", "keys", "password")
	acl := func(user string) []string {
		return []string{"--user", user, "on", ">$(X)", "~*", "&*", "+@all", "--masteruser", user, "--masterauth", "$(X)", "--cluster-enabled", "yes"}
	}

	s.serve("chart", 3, map[string]string{"app.kubernetes.io/name": "redis-cluster"}, func(pod *corev1.PodSpec, c *corev1.Container) {
		mountSecret(pod, c, "keys", "/secrets")
		c.Image, c.Args = "bitnami/redis-cluster:7.0", append(acl("default"), redistest.TLSArgs("/secrets")...)
		c.Env = []corev1.EnvVar{hidden, {Name: "REDIS_PASSWORD_FILE", Value: "/secrets/redis-password"}}
	})
	for _, role := range []string{"leader", "follower"} {
		s.serve("ot-"+role, 1, map[string]string{"role": role, "redis_setup_type": "cluster"}, func(_ *corev1.PodSpec, c *corev1.Container) {
			c.Args, c.Env = acl("default"), []corev1.EnvVar{hidden, fromSecret("REDIS_PASSWORD", "keys", "password")}
		})
	}
	for _, shard := range []string{"shard-abc", "shard-xyz"} {
		labels := map[string]string{"app.kubernetes.io/instance": "kb", "apps.kubeblocks.io/component-name": shard}
		s.serve("kb-"+shard, 1, labels, func(_ *corev1.PodSpec, c *corev1.Container) {
			c.Args = append(acl("admin"), "--user", "default", "off")
			c.Env = []corev1.EnvVar{hidden, fromSecret("REDIS_DEFAULT_USER", "keys", "username"), fromSecret("REDIS_DEFAULT_PASSWORD", "keys", "password")}
		})
	}
	s.serve("queue-main", 1, nil, func(*corev1.PodSpec, *corev1.Container) {})
	primary := s.pods()[slices.IndexFunc(s.pods(), func(pod corev1.Pod) bool { return pod.Name == "queue-main-0" })]
	s.serve("queue-copy", 1, nil, func(_ *corev1.PodSpec, c *corev1.Container) {
		c.Args = []string{"--replicaof", primary.Status.PodIP, "6379"}
	})
	s.serve("tools", 1, nil, func(_ *corev1.PodSpec, c *corev1.Container) { c.Command = []string{"sleep", "1000000"} })
	s.serve("locked", 1, nil, func(_ *corev1.PodSpec, c *corev1.Container) {
		c.Args = []string{"--user", "default", "on", ">unknown", "+@all"}
	})

	viewer, user := s.viewer(), s.user()
	user.Expect(0, "Form a cluster", "scale", "sts/chart", "--shards", "3", "--yes")
	user.Expect(0, "every node agrees", "rebalance", "sts/chart", "--weight", "chart-0=1.1", "--yes")
	s.row(viewer, "chart", "is formed over TLS", func(row state.RedisCluster) bool { return row.State == state.RedisOK && row.Shards == 3 })
	for name, operator := range map[string]string{"ot": "OT-Container-Kit", "kb": "KubeBlocks"} {
		row := s.row(viewer, name, "spans its workloads", func(row state.RedisCluster) bool {
			return row.State == state.RedisUnformed && row.Operator == operator && len(row.Members) == 2 && !row.Nodes[0].Down && !row.Nodes[1].Down
		})
		user.Expect(2, operator+" operator runs it", "scale", row.Target.String(), "--shards", "3", "--yes")
	}
	row := s.row(viewer, "queue", "is a primary and its replica", func(row state.RedisCluster) bool {
		return row.State == state.RedisOK && row.Mode == state.RedisReplication && row.Nodes[0].Pod == "queue-main-0" && row.Nodes[1].InSync
	})
	if row.Nodes[0].Persistence != "rdb" {
		t.Errorf("persistence = %s", row.Nodes[0].Persistence)
	}
	s.row(viewer, "locked", "says why it is unknown", func(row state.RedisCluster) bool {
		return row.State == state.RedisUnreachable && strings.Contains(row.Reason, "password")
	})
	user.Expect(2, "ballast.ops/redis-login", "rebalance", "sts/locked", "--yes")
	if rows := viewer.Store().Redis.All(); len(rows) != 5 {
		t.Errorf("the rows are %+v", rows)
	}
}
