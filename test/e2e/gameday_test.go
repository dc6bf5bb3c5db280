//go:build e2e

package e2e

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/redistest"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

var (
	firstSeed = flag.Int("seed", 1, "the first seed of TestGameDay, and of the interrupted drains")
	seeds     = flag.Int("seeds", 1, "how many seeds TestGameDay runs")
)

// gameDay is a Redis under writes, and a person whose link to it can fail.
type gameDay struct {
	forwarded
	random  *rand.Rand
	link    *sandboxtest.Proxy
	onCall  *harness.User
	mishaps int
}

// The seed picks the server, whether a resource or a plain StatefulSet runs it, and what befalls
// each command and when.
func TestGameDay(t *testing.T) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			g := &gameDay{forwarded: onRedis(t), random: rand.New(rand.NewPCG(uint64(seed), 0))}
			needExpansion(t, g.cluster)
			g.appoint()
			image := []string{"valkey/valkey:9.1", "redis:7.0", "redis:8.8"}[seed%3]
			target, pod := "redis/carts", fmt.Sprint("carts-master-", g.random.IntN(3))
			if seed%2 == 1 {
				g.create(image)
			} else {
				target, pod = "sts/carts", fmt.Sprint("carts-", g.random.IntN(3))
				g.createPlain(image)
			}
			t.Log(target, "on", image)
			witness := startWitness(g.forwarded)

			moving := moment{`\d+/\d+ slots`, time.Second}
			g.carryOut("scale "+target+" --shards 4", moment{span: 10 * time.Second}, moving)
			g.carryOut("resize "+target+" --size 2Gi", moment{span: 4 * time.Second}, moment{span: 10 * time.Second})
			g.carryOut("rebalance "+target+" --weight "+pod+"=2", moving, moving)
			g.drill(pod)

			g.wantOrder(pod)
			lost := witness.lost()
			t.Logf("%d mishaps; %d of %d writes confirmed, %d lost", g.mishaps, len(witness.confirmed), witness.tried, len(lost))
			if g.mishaps == 0 || len(witness.confirmed) < witness.tried/4+1 || len(lost) > 0 {
				t.Errorf("lost: %s", state.JoinMax(lost, 10))
			}
			g.checkKeys()
		})
	}
}

// appoint gives the person on call the rights of deploy/namespace, and no more.
func (g *gameDay) appoint() {
	r := &rig{g.user, g.T, g.cluster}
	r.kubectl("create", "serviceaccount", "ballast")
	r.kubectl("apply", "-f", "../../deploy/namespace/rbac.yaml")
	g.link = sandboxtest.NewProxy(g, sandboxtest.ConfigFrom(g, r.kubeconfigOf(r.Namespace, "ballast")))
	g.onCall = harness.NewUser(g, g.link.Kubeconfig(), r.Namespace)
}

func (g *gameDay) createPlain(image string) {
	sandboxtest.StatefulSet(g, g.cluster, g.user.Namespace, "carts", sandboxtest.StatefulSetSpec{
		Replicas: 6, Claims: []sandboxtest.Claim{{Name: "data", Size: "1Gi"}},
		Mutate: func(set *appsv1.StatefulSet) {
			container := &set.Spec.Template.Spec.Containers[0]
			container.Image, container.Command = image, nil
			container.Args = strings.Fields("--cluster-enabled yes --cluster-node-timeout 5000 --appendonly yes --dir /data --repl-diskless-sync-delay 0" +
				" --requirepass " + redistest.Password + " --masterauth " + redistest.Password)
			container.ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt(6379)}}}
		},
	})
	g.carryOut("scale sts/carts --shards 3")
	g.fill()
}

// moment is some time within span of a command's printing a match of cue.
type moment struct {
	cue  string
	span time.Duration
}

// carryOut runs a command through a mishap at each moment. It must outlast a failed link by
// itself, and after a kill the same command must finish the work.
func (g *gameDay) carryOut(command string, moments ...moment) {
	g.Helper()
	args := strings.Fields(command + " --yes --manage redis")
	var process *harness.Process
	for _, at := range moments {
		if process == nil {
			process = g.begin(args)
		}
		if killed := g.disturb(process, args[0], at); killed {
			process = nil
		}
	}
	if process == nil {
		process = g.begin(args)
	}
	if result := process.Wait(); result.Code != 0 {
		g.Fatalf("%s ended with %d:\n%s", args, result.Code, result.Output())
	}
}

// begin starts a command, and returns once it is past its plan. A refusal has changed nothing, and
// is right while a pod is slow to answer or not yet back, so the command is tried again.
func (g *gameDay) begin(args []string) (process *harness.Process) {
	sandboxtest.Eventually(g, "ballast to accept "+args[0], func() error {
		working := make(chan struct{})
		announce := sync.OnceFunc(func() { close(working) })
		g.link.AfterWrite(func(n int, _ sandboxtest.Request) {
			if n > 0 {
				announce()
			}
		})
		process = g.onCall.Start(args...)
		select {
		case <-working:
		case <-time.After(time.Minute): // It is stuck, which its end will show.
		case <-process.Ended():
			if result := process.Wait(); result.Code == 2 {
				g.Logf("%s: refused: %s", args[0], result.Output())
				return errors.New(result.Output())
			}
		}
		return nil
	})
	return process
}

// disturb kills the process, or cuts or freezes its link for a while. The longest
// outages outlast its Lease.
func (g *gameDay) disturb(process *harness.Process, step string, at moment) (killed bool) {
	draw := func(limit time.Duration) time.Duration {
		return time.Duration(g.random.Int64N(limit.Milliseconds())) * time.Millisecond
	}
	after, outage, kind := draw(at.span), draw(6*time.Second), g.random.IntN(5)
	if g.random.IntN(5) == 0 {
		outage += 8 * time.Second
	}
	outlives := func(wait time.Duration) bool {
		select {
		case <-process.Ended():
			return false
		case <-time.After(wait):
			return true
		}
	}
	cue, deadline := regexp.MustCompile(at.cue), time.Now().Add(3*time.Minute)
	for !cue.MatchString(process.Output()) && time.Now().Before(deadline) && outlives(10*time.Millisecond) {
	}
	if !outlives(after) {
		return false
	}
	g.mishaps++
	lines := strings.Split(strings.TrimSpace(process.Output()), "\n")
	note := func(what string) { g.Logf("%s: %s after %s, at %q", step, what, after, lines[len(lines)-1]) }
	switch kind {
	case 0, 1:
		note("killed")
		process.Kill()
		return true
	case 2, 3:
		note("cut for " + outage.String())
		g.link.Cut()
	default:
		note("frozen for " + outage.String())
		g.link.Freeze()
	}
	time.Sleep(outage)
	g.link.Mend()
	return false
}

// drill disturbs one drill, which may therefore abort, and then wants one that passes.
func (g *gameDay) drill(pod string) {
	args := []string{"drill", "pod/" + pod, "--yes"}
	process := g.begin(args)
	if killed := g.disturb(process, "drill", moment{span: 10 * time.Second}); killed {
		process = g.begin(args)
	}
	result := process.Wait()
	if result.Code != 0 && regexp.MustCompile(`no fault is left|nothing was done`).MatchString(result.Output()) {
		result = g.begin(args).Wait()
	}
	if result.Code != 0 {
		g.Fatalf("the drill ended with %d:\n%s", result.Code, result.Output())
	}
}

// wantOrder wants all that was asked for done, and no trace of a fault.
func (g *gameDay) wantOrder(heavy string) {
	awaitCheck(g, g.onCall)
	wantVolumes(g, g.user, 8, "2Gi")
	row, most := harness.Get[state.RedisCluster](g.user, "redis")[0], 0
	for _, node := range row.Nodes {
		most = max(most, node.Slots)
	}
	if row.Shards != 4 || len(row.Nodes) != 8 || most < state.RedisSlots*2/5 {
		g.Errorf("want 4 shards, and that of %s twice the size of the others; got %+v", heavy, row)
	}
	for _, pod := range g.pods() {
		if _, paused := pod.Annotations["ballast.ops/paused"]; paused || strings.Contains(pod.Spec.Containers[0].Image, "pause") {
			g.Errorf("%s is still paused", pod.Name)
		}
	}
	for _, operation := range harness.Get[state.Operation](g.user, "operations") {
		if !operation.Finished() {
			g.Errorf("%s is %s", operation.Name, operation.State)
		}
	}
}
