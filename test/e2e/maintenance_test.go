//go:build e2e

package e2e

import (
	"errors"
	"flag"
	"math/rand/v2"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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

// A replaced replica stays on a Sentinel's list under its old run id, so only the id shows that it was found again.
func (r *rig) expectSentinelsToKnowTheReplicas() {
	primary, replicas := r.members("queue")
	var listed string
	for _, pod := range append(replicas, primary) {
		listed += r.run(pod, "redis-cli", "-p", "26379", "sentinel", "replicas", "main")
	}
	for _, pod := range replicas {
		if id := r.run(pod, "sh", "-c", "redis-cli info server | grep run_id | cut -c 8-47"); len(id) < 40 || !strings.Contains(listed, id) {
			r.t.Errorf("no Sentinel knows %s as %s:\n%s", pod, id, listed)
		}
	}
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
		r.expectSentinelsToKnowTheReplicas()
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
	// Progress is sampled, so a quick step may never be printed. The journal keeps it.
	r.eventually("the hand-over to begin", func() error {
		journals, err := r.client.CoreV1().ConfigMaps(r.Namespace).List(r.t.Context(), metav1.ListOptions{LabelSelector: state.JournalLabel})
		if err == nil && !strings.Contains(journals.String(), "switching over from "+old) {
			err = errors.New(first.Output())
		}
		return err
	})
	<-time.After(time.Duration(rand.New(rand.NewPCG(seed, 2)).Int64N(int64(time.Second))))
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
