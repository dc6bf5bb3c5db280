//go:build e2e

package e2e

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/samber/lo"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

var threeDatabases = []string{"pg", "etcd", "queue"}

func (r *rig) startThreeDatabases(edits ...string) {
	for _, file := range []string{"patroni", "etcd", "sentinel"} {
		r.startDatabase(file, edits...)
	}
	r.installWriters()
	r.kubectl("wait", "sts/pg", "sts/etcd", "sts/queue", "--for=jsonpath={.status.readyReplicas}=3", "--timeout=4m")
	r.awaitHealth()
}

// nodes names the three that a drain needs, and leaves them uncordoned.
func (r *rig) nodes() []string {
	nodes := strings.Fields(r.kubectl("get", "nodes", "-o", "name"))
	if len(nodes) < 3 {
		sandboxtest.Missing(r.t, "a drain needs three nodes: start the lab with LAB_NODES=3")
	}
	r.eventually("the pods of earlier tests to go", func() error {
		left := r.kubectl("get", "pods", "-A", "-o", "name", "--field-selector", "metadata.namespace!=kube-system,metadata.namespace!="+r.Namespace)
		return lo.Ternary(left == "", nil, errors.New(left))
	})
	r.t.Cleanup(func() {
		_ = exec.Command("kubectl", append([]string{"--kubeconfig", r.Kubeconfig, "uncordon"}, nodes...)...).Run()
	})
	return nodes
}

// behindLink gives the same user, on a link that can be cut.
func behindLink(t testing.TB, user *harness.User) (*harness.User, sandboxtest.Link) {
	config := harness.OK(clientcmd.LoadFromFile(user.Kubeconfig))(t)
	cluster := config.Clusters[config.Contexts[config.CurrentContext].Cluster]
	link := sandboxtest.NewLink(t, strings.TrimPrefix(cluster.Server, "https://"))
	cluster.Server = "https://" + link.Address()
	far := harness.NewUser(t, "", user.Namespace)
	far.Kubeconfig = far.Write("far.kubeconfig", string(harness.OK(clientcmd.Write(*config))(t)))
	return far, link
}

func (r *rig) uids() string {
	return r.kubectl("get", "pods", "-l", "app!=writer", "-o", "jsonpath={.items[*].metadata.uid}")
}

// It runs with the shipped role of one namespace.
func TestSwitchoverAndRestartLoseNoWrite(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.startThreeDatabases()
	account := r.deploy("namespace", r.Namespace, 0).account
	r.losesNothing(1, threeDatabases, func() {
		for _, name := range threeDatabases {
			old, replicas := r.members(name)
			account.Expect(0, replicas[1]+" took over from "+old, "switchover", "sts/"+name, "--to", replicas[1], "--yes")
			if primary, _ := r.members(name); primary != replicas[1] {
				t.Errorf("%s leads %s", primary, name)
			}
		}
	})

	// Patroni's StatefulSet is OnDelete, so its pods wait with the old template.
	r.kubectl("set", "env", "sts/pg", "PLANTED=1")
	account.Expect(0, "PLANTED", "restart", "sts/pg", "--dry-run")
	before := strings.Fields(r.uids())
	r.losesNothing(1, threeDatabases, func() {
		for _, restart := range lo.Map(threeDatabases, func(name string, _ int) *harness.Process { return account.Start("restart", "sts/"+name, "--yes") }) {
			if result := awaitEnd(restart); result.Code != 0 || !strings.Contains(result.Stdout, "in full health") {
				t.Error(result.Output())
			}
		}
		r.Must("check")
	})
	if same := lo.Intersect(before, strings.Fields(r.uids())); len(same) > 0 {
		t.Errorf("%d pods were not restarted", len(same))
	}

	primary, replicas := r.members("pg")
	// A restart of PostgreSQL would end the pause.
	r.eventually("a paused replica to be refused", func() error {
		r.sql(replicas[0], "select pg_wal_replay_pause()")
		result := account.Run("switchover", "sts/pg", "--to", replicas[0], "--dry-run")
		return lo.Ternary(result.Code == 2 && strings.Contains(result.Output(), "replay paused"), nil, errors.New(result.Output()))
	})
	r.stopStreaming(primary)
	r.awaitFinding(1, "replica-not-in-sync", "is not streaming")
	r.Expect(1, primary+" in "+r.Namespace, "switchover", "node/"+r.pod(primary).Spec.NodeName, "--yes")
}

// awaitEnd outlasts Process.Wait, and leaves the limit to the operation's own timeouts.
func awaitEnd(process *harness.Process) harness.Result {
	<-process.Ended()
	return process.Wait()
}

// A drain looks at every namespace, so it runs alone.
func TestDrainsLoseNoWriteThoughInterrupted(t *testing.T) {
	r := newRig(t)
	nodes := r.nodes()
	install(t, r.User)
	carts := r.Start("apply", "--yes", "--timeout", "4m", "-f", r.Write("carts.yaml", fmt.Sprintf(redisManifest, "redis:7.0")))
	if result := awaitEnd(carts); result.Code != 0 {
		t.Fatal(result.Output())
	}
	r.startThreeDatabases()
	account := r.deploy("cluster", sandboxtest.NamespaceOn(t, r.client), 0).account
	for round := range *rounds {
		seed := *firstSeed - 1 + round
		random := rand.New(rand.NewPCG(uint64(seed), 1))
		interrupted := random.IntN(len(nodes))
		r.losesNothing(-1, append([]string{"carts"}, threeDatabases...), func() {
			for i, node := range nodes {
				drain := []string{"drain", node, "--ignore-daemonsets", "--delete-emptydir-data", "--yes"}
				if i == interrupted {
					r.interrupt(account, drain, time.Duration(random.Int64N(int64(10*time.Second))), seed%2 == 0)
				}
				r.drain(account, node, drain, i == interrupted)
			}
		})
		// A new pod of a Redis resource has its template's role label until its operator has run.
		operator := r.Headless()
		awaitCheck(t, r.User)
		operator.Signal(syscall.SIGTERM)
		operator.Wait()
	}
}

// interrupt kills a drain, or cuts its link, some time after it has cordoned its node.
func (r *rig) interrupt(account *harness.User, drain []string, after time.Duration, kills bool) {
	far, link := behindLink(r.t, account)
	first := far.Start(drain...)
	r.kubectl("wait", drain[1], "--for=jsonpath={.spec.unschedulable}", "--timeout=2m")
	select {
	case <-first.Ended():
		r.t.Logf("%s was drained within %s", drain[1], after)
		return
	case <-time.After(after):
	}
	if link.Cut(); kills {
		first.Kill()
	}
	r.t.Logf("%s, killed %t after %s, at: %s", drain[1], kills, after, lo.LastOrEmpty(strings.Split(strings.TrimSpace(first.Output()), "\n")))
	if unfinished := r.kubectl("get", drain[1], "-o", `jsonpath={.metadata.annotations.ballast\.ops/cordoned-by}`); unfinished != "" {
		r.awaitFinding(1, "interrupted-operation", "drain "+drain[1])
	}
}

// drain is run from another state folder than an interrupted one was, as from another host.
func (r *rig) drain(account *harness.User, node string, command []string, again bool) {
	began := time.Now()
	r.eventually("the drain of "+node, func() error {
		result := awaitEnd(account.Start(command...))
		// The locks of the databases end a little later than that of the node.
		if result.Code != 0 && (!again || !strings.Contains(result.Output(), "holds the lock")) {
			r.t.Fatal(result.Output())
		}
		return lo.Ternary(result.Code == 0, nil, errors.New(result.Output()))
	})
	r.t.Logf("%s took %s", node, time.Since(began).Round(time.Second))
	if left := r.kubectl("get", "pods", "-l", "app!=writer", "--field-selector", "spec.nodeName="+strings.TrimPrefix(node, "node/"), "-o", "name"); left != "" {
		r.t.Errorf("%s still runs %s", node, left)
	}
	r.kubectl("uncordon", node)
}

func TestADrainNamesWhatBlocksItAndIsUndoneByCancel(t *testing.T) {
	r := newRig(t)
	node := r.nodes()[1]
	here := fmt.Sprintf("affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, preference: {matchFields: [{key: metadata.name, operator: In, values: [%s]}]}}]}}", strings.TrimPrefix(node, "node/"))
	r.kubectl("apply", "-f", r.Write("lone.yaml", `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: lone}, spec: {selector: {matchLabels: {app: lone}}, template: {metadata: {labels: {app: lone}},
  spec: {`+here+`, terminationGracePeriodSeconds: 1, volumes: [{name: data, emptyDir: {}}], containers: [{name: redis, image: "redis:7.0", args: [--protected-mode, "no"], volumeMounts: [{name: data, mountPath: /data}]}]}}}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: lone}, spec: {minAvailable: 1, selector: {matchLabels: {app: lone}}}}`))
	r.kubectl("wait", "pdb/lone", "--for=jsonpath={.status.currentHealthy}=1", "--timeout=1m")
	drain := []string{"drain", node, "--ignore-daemonsets", "--delete-emptydir-data", "--yes"}
	r.Expect(2, "the only copy of its data", drain...)

	blocked := r.Start(append(drain, "--accept-loss")...)
	blocked.WaitFor("never lets lone-0 go")
	blocked.WaitFor("single instance")
	blocked.WaitFor("may not be evicted yet")
	r.Expect(0, "cancelled", "cancel", "operation/"+strings.TrimPrefix(r.kubectl("get", node, "-o", `jsonpath={.metadata.annotations.ballast\.ops/cordoned-by}`), r.Namespace+"/"), "--yes")
	if result := blocked.Wait(); result.Code == 0 || !strings.Contains(result.Output(), "is uncordoned") || r.kubectl("get", node, "-o", "jsonpath={.spec.unschedulable}") != "" {
		t.Errorf("the node is still cordoned, or the drain succeeded: %s", result.Output())
	}
	r.kubectl("delete", "sts/lone", "--cascade=foreground")
}

func TestADrainSaysWhatStaysPendingAndGoesToNoFurtherNode(t *testing.T) {
	r := newRig(t)
	nodes := r.nodes()
	r.kubectl("apply", "-f", r.Write("local.yaml", fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %[1]s}, spec: {storageClassName: %[1]s, capacity: {storage: 1Gi},
  accessModes: [ReadWriteOnce], hostPath: {path: %q}, nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%s]}]}]}}}}`,
		r.Namespace, t.TempDir(), strings.TrimPrefix(nodes[1], "node/"))))
	defer r.kubectl("delete", "pv", r.Namespace, "--wait=false")
	sandboxtest.StatefulSet(t, r.client, r.Namespace, "db", sandboxtest.StatefulSetSpec{Replicas: 1, Claims: []sandboxtest.Claim{{Name: "data", Size: "1Gi", Class: r.Namespace}}})
	r.kubectl("run", "bare", "--image=busybox:1.36", "--overrides", fmt.Sprintf(`{"spec":{"nodeName":%q,"terminationGracePeriodSeconds":1}}`, strings.TrimPrefix(nodes[1], "node/")), "--", "sleep", "9999")
	r.Expect(2, "use --force to override): "+r.Namespace+"/bare", "drain", nodes[1], "--yes")

	result := awaitEnd(r.Start("drain", nodes[1], nodes[2], "--force", "--yes"))
	for _, want := range []string{"pvc/data-db-0 is local", "db-0 stays Pending", "is not drained, since not every database is healthy"} {
		if result.Code != 1 || !strings.Contains(result.Output(), want) {
			t.Errorf("%q is not in %s", want, result.Output())
		}
	}
	if left := r.kubectl("get", nodes[2], "-o", "jsonpath={.spec.unschedulable}") + r.kubectl("get", "pods", "-l", "run=bare", "-o", "name"); left != "" {
		t.Errorf("the second node is cordoned, or the other pod stayed: %s", left)
	}
	r.Expect(0, "is uncordoned", "cancel", "operation/"+harness.Get[state.Operation](r.User, "operations")[0].Name, "--yes")
}

// The old primary must acknowledge nothing that the new one lacks, at whichever step ballast ends.
func TestASentinelSwitchoverThatIsCutShortLosesNothing(t *testing.T) {
	t.Parallel()
	for _, image := range []string{"redis:7.0", "valkey/valkey:9.1"} {
		t.Run(image, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.startDatabase("sentinel", "redis:7.0", image)
			r.installWriters()
			r.awaitHealth()
			r.Expect(0, lo.Ternary(image == "redis:7.0", "pause its writes", "coordinated failover"), "switchover", "sts/queue", "--dry-run")
			primary, _ := r.members("queue")
			r.run(primary, "redis-cli", "config", "set", "masterauth", "wrong")
			r.Expect(2, "its masterauth is not the password", "switchover", "sts/queue", "--yes")
			r.run(primary, "redis-cli", "config", "set", "masterauth", "lab-queue")
			for seed := range 2 * *rounds {
				r.losesNothing(-1, []string{"queue"}, func() { r.cutSwitchoverShort(uint64(seed)) })
			}
		})
	}
}

// cutSwitchoverShort kills a switchover for an even seed. For an odd one it stalls it, and lets it go on later.
func (r *rig) cutSwitchoverShort(seed uint64) {
	old, _ := r.members("queue")
	command := []string{"switchover", "pod/" + old, "--yes"}
	first := r.Start(command...)
	first.WaitFor("switching over")
	<-time.After(time.Duration(rand.New(rand.NewPCG(seed, 2)).Int64N(int64(600 * time.Millisecond))))
	first.Signal(lo.Ternary(seed%2 == 0, syscall.SIGKILL, syscall.SIGSTOP))
	// This returns once any pause has ended by itself, and the Sentinels have ended any failover.
	r.t.Log("then a write got:", r.run(old, "sh", "-c", "redis-cli set probe 1; until redis-cli set probe 1 | grep -qE 'OK|READONLY'; do sleep 0.2; done"))
	first.Signal(syscall.SIGCONT)
	awaitEnd(first)
	r.eventually("the switchover", func() error {
		result := awaitEnd(r.Start(command...))
		return lo.Ternary(result.Code == 0, nil, errors.New(result.Output()))
	})
	r.awaitHealth()
	if primary, _ := r.members("queue"); primary == old || !strings.HasSuffix(r.run(old, "redis-cli", "config", "get", "min-replicas-to-write"), "\n0\n") {
		r.t.Errorf("%s leads, or %s is still fenced", primary, old)
	}
}

var rounds = flag.Int("rounds", 1, "how many seeded rounds of interrupted drains and switchovers to run")
