//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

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
		awaitCheck(t, r.User)
	}
}

// interrupt kills a drain, or cuts its link, some time after it has cordoned its node.
func (r *rig) interrupt(account *harness.User, drain []string, after time.Duration, kills bool) {
	far, link := behindLink(r.t, account)
	first := far.Start(drain...)
	r.eventually("the cordon", func() error {
		select {
		case <-first.Ended():
			if result := first.Wait(); result.Code != 0 {
				r.t.Fatal(result.Output())
			}
		default:
		}
		return lo.Ternary(r.kubectl("get", drain[1], "-o", "jsonpath={.spec.unschedulable}") == "true", nil, errors.New(first.Output()))
	})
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
	nodes := r.nodes()
	node := nodes[1]
	r.kubectl("apply", "-f", r.Write("lone.yaml", `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: lone}, spec: {selector: {matchLabels: {app: lone}}, template: {metadata: {labels: {app: lone}},
  spec: {`+placed(node, nodes[0])+`, volumes: [{name: data, emptyDir: {}}], containers: [{name: redis, image: "redis:7.0", args: [--protected-mode, "no"], volumeMounts: [{name: data, mountPath: /data}]}]}}}}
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
	// Another process knows as much.
	r.Expect(1, "is not drained, since not every database is healthy: db-0 stays Pending", "drain", nodes[1], nodes[2], "--force", "--yes")
	if left := r.kubectl("get", nodes[2], "-o", "jsonpath={.spec.unschedulable}") + r.kubectl("get", "pods", "-l", "run=bare", "-o", "name"); left != "" {
		t.Errorf("the second node is cordoned, or the other pod stayed: %s", left)
	}
	r.Expect(0, "is uncordoned", "cancel", "operation/"+harness.Get[state.Operation](r.User, "operations")[0].Name, "--yes")
}

// placed is a pod spec's start, for a pod that prefers the first of some nodes and takes no others.
func placed(nodes ...string) string {
	term := func(node string) string {
		return fmt.Sprintf("{matchFields: [{key: metadata.name, operator: In, values: [%s]}]}", strings.TrimPrefix(node, "node/"))
	}
	return fmt.Sprintf(`terminationGracePeriodSeconds: 1, affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, preference: %s}],
  requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [%s]}}}`, term(nodes[0]), strings.Join(lo.Map(nodes, func(node string, _ int) string { return term(node) }), ", "))
}

// idleSet makes a StatefulSet whose pods are Ready until they have a file /sick.
func (r *rig) idleSet(name string, replicas int, podSpec, container string) {
	r.kubectl("apply", "-f", r.Write(name+".yaml", fmt.Sprintf(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: %[1]s}, spec: {replicas: %[2]d, selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}}, spec: {%[3]s, containers: [{name: main, image: "busybox:1.36", command: [sleep, "9999"], %[4]s
  readinessProbe: {exec: {command: [test, "!", -e, /sick]}, periodSeconds: 1, timeoutSeconds: 10, failureThreshold: 1}}]}}}}`, name, replicas, podSpec, container)))
	r.kubectl("wait", "sts/"+name, fmt.Sprint("--for=jsonpath={.status.readyReplicas}=", replicas), "--timeout=2m")
}

// drainAndSicken begins a drain, and breaks a database once that has moved off the first node.
func (r *rig) drainAndSicken(spare string, nodes ...string) *harness.Process {
	r.idleSet("db", 1, placed(nodes[0], spare), "")
	// This pod's budget holds the drain at the end of its first node.
	r.kubectl("apply", "-f", r.Write("held.yaml", `{apiVersion: v1, kind: Pod, metadata: {name: held, labels: {app: held}}, spec: {`+placed(nodes[0])+`, containers: [{name: main, image: "busybox:1.36", command: [sleep, "9999"]}]}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: held}, spec: {minAvailable: 1, selector: {matchLabels: {app: held}}}}`))
	r.kubectl("wait", "pdb/held", "--for=jsonpath={.status.currentHealthy}=1", "--timeout=1m")
	drain := r.Start(append([]string{"drain", "--force", "--ignore-daemonsets", "--delete-emptydir-data", "--yes"}, nodes...)...)
	drain.WaitFor("evicting the other pods")
	r.run("db-0", "touch", "/sick")
	r.kubectl("wait", "pod/db-0", "--for=condition=Ready=false")
	r.kubectl("delete", "pdb/held")
	return drain
}

func TestADrainFailsIfWhatItHasMovedIsNotHealthyAtItsEnd(t *testing.T) {
	r := newRig(t)
	nodes := r.nodes()
	if result := awaitEnd(r.drainAndSicken(nodes[0], nodes[1])); result.Code != 1 || !strings.Contains(result.Output(), "but sts/db in "+r.Namespace+" is not healthy") {
		t.Error(result.Output())
	}
}

func TestADrainGoesToItsNextNodeOnlyWhileWhatHasMovedIsHealthy(t *testing.T) {
	r := newRig(t)
	nodes := r.nodes()
	drain := r.drainAndSicken(nodes[0], nodes[1], nodes[2])
	drain.WaitFor("sts/db in " + r.Namespace + " is not healthy")
	if r.kubectl("get", nodes[2], "-o", "jsonpath={.spec.unschedulable}") != "" {
		t.Errorf("%s is cordoned: %s", nodes[2], drain.Output())
	}
	name := strings.TrimPrefix(r.kubectl("get", nodes[1], "-o", `jsonpath={.metadata.annotations.ballast\.ops/cordoned-by}`), r.Namespace+"/")
	r.Expect(0, "It uncordons "+strings.TrimPrefix(nodes[1], "node/"), "cancel", name, "--dry-run")
	r.run("db-0", "rm", "/sick")
	if result := awaitEnd(drain); result.Code != 0 {
		t.Error(result.Output())
	}
}

func TestADrainsPlanSaysWhyAMemberWouldFindNoOtherNode(t *testing.T) {
	r := newRig(t)
	nodes := r.nodes()
	r.idleSet("spread", 3, `terminationGracePeriodSeconds: 1, affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: spread}}}]}}`, "")
	allocatable := resource.MustParse(r.kubectl("get", nodes[1], "-o", "jsonpath={.status.allocatable.memory}"))
	most := fmt.Sprintf("resources: {requests: {memory: %d}},", allocatable.Value()*6/10)
	r.idleSet("neighbour", 1, placed(nodes[0]), most)
	r.idleSet("large", 1, placed(nodes[1], nodes[0]), most)
	r.idleSet("picky", 1, placed(nodes[1], nodes[2]), "")
	r.idleSet("free", 1, placed(nodes[1], nodes[0]), "")
	r.kubectl("taint", "node", strings.TrimPrefix(nodes[2], "node/"), "reserved=true:NoSchedule")
	defer r.kubectl("taint", "node", strings.TrimPrefix(nodes[2], "node/"), "reserved-")

	plan := r.Must("drain", nodes[1], "--ignore-daemonsets", "--delete-emptydir-data", "--dry-run").Output()
	for _, want := range []string{`spread-\d will stay Pending.* anti-affinity`, `large-0 will stay Pending.* CPU and memory`, `picky-0 will stay Pending.* taint`} {
		if !regexp.MustCompile(want).MatchString(plan) || strings.Contains(plan, "free-0 will stay") {
			t.Errorf("%q is not in the plan, or free-0 is blocked: %s", want, plan)
		}
	}
}
