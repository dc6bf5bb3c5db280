//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/worker"
	"github.com/ballast-ops/ballast/test/harness"
)

const plainRedis = `{apiVersion: v1, kind: Service, metadata: {name: %[1]s}, spec: {clusterIP: None, selector: {app: %[1]s}}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: %[1]s}, spec: {serviceName: %[1]s, replicas: 3, selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}},
  spec: {terminationGracePeriodSeconds: 1, containers: [{name: redis, image: "redis:7.0", command: [sh, -c,
  'exec redis-server --hz 1 --protected-mode no --appendonly yes $([ $(hostname) = %[1]s-0 ] || echo --replicaof %[1]s-0.%[1]s 6379)']}]}}}}`

// BenchmarkCheck asks 50 real databases of three members each, by port-forward, over a link with a
// round trip of 10 ms. It needs a lab of three nodes.
func BenchmarkCheck(b *testing.B) {
	user, client := onCluster(b)
	r := &rig{user, b, client}
	// On two cores, the probes of 150 pods, or many more Sentinels, would leave nothing for the check.
	slowProbes := []string{"periodSeconds: 2", "periodSeconds: 10"}
	for i := range 50 {
		switch {
		case i < 3:
			name := fmt.Sprint("pg", i)
			r.startDatabase("patroni", append(slowProbes, "name: pg", "name: "+name, "scope: pg", "scope: "+name, "Name: pg", "Name: "+name, "loop_wait: 2", "loop_wait: 10", "ttl: 20", "ttl: 60")...)
		case i < 11:
			name := fmt.Sprint("kv", i)
			r.startDatabase("etcd", append(slowProbes, "localhost/etcd", "localhost/etcd", "- name: etcd", "- name: etcd", "/data/etcd", "/data/etcd", "etcd", name,
				"          env:\n", "          env:\n            - {name: ETCD_HEARTBEAT_INTERVAL, value: '1000'}\n            - {name: ETCD_ELECTION_TIMEOUT, value: '10000'}\n")...)
		case i >= 15:
			r.kubectl("apply", "-f", r.Write("plain.yaml", fmt.Sprintf(plainRedis, fmt.Sprint("cache", i))))
		default:
			r.startDatabase("sentinel", append(slowProbes, "queue", fmt.Sprint("queue", i), "main 3000", "main 30000")...)
		}
	}
	r.kubectl("wait", "sts", "--all", "--for=jsonpath={.status.readyReplicas}=3", "--timeout=15m")
	far, link := behindLink(b, user)
	link.Delay(10 * time.Millisecond)
	r.eventually("every database", func() error { return lo.Ternary(r.Run("check").Code == 0, nil, errors.New(r.Run("check").Output())) })
	for b.Loop() {
		began := time.Now()
		harness.NewUser(b, far.Kubeconfig, user.Namespace).Expect(0, "50 workloads checked: 0 problems", "check")
		b.Log(time.Since(began))
	}
}

// BenchmarkHealthyUnderWrites fails at any problem, or time without writes, that a --no-ui or a check
// sees in healthy databases. Give it a -benchtime of minutes.
func BenchmarkHealthyUnderWrites(b *testing.B) {
	user, client := onCluster(b)
	r := &rig{user, b, client}
	install(b, user)
	r.Must("apply", "--yes", "--timeout", "4m", "-f", r.Write("carts.yaml", fmt.Sprintf(redisManifest, "redis:7.0")))
	// On a busy machine a probe's own second would make them unhealthy.
	r.startThreeDatabases("periodSeconds: 2", "periodSeconds: 5\n            timeoutSeconds: 10")
	headless := r.Headless()
	r.losesNothing(0, append([]string{"carts"}, threeDatabases...), func() {
		for b.Loop() {
			if result := r.Run("check"); result.Code != 0 {
				b.Error(result.Output())
			}
			_ = worker.Sleep(b.Context(), 5*time.Second)
		}
	})
	if alarms := regexp.MustCompile(`.*(severity=problem|writes stopped).*`).FindAllString(headless.Output(), -1); alarms != nil {
		b.Error(strings.Join(alarms, "\n"))
	}
}

// BenchmarkTimeToScreen times each fault from the command that causes it to the console's header.
func BenchmarkTimeToScreen(b *testing.B) {
	user, client := onCluster(b)
	r := &rig{user, b, client}
	r.startThreeDatabases()
	screen := r.Open(160, 50)
	for b.Loop() {
		r.awaitHealth()
		pg, _ := r.members("pg")
		_, followers := r.members("etcd")
		queue, _ := r.members("queue")
		for _, c := range []struct{ name, pod, fault, cure string }{
			{"PostgreSQL hangs", pg, "kill -STOP $(head -1 /data/postgres/postmaster.pid)", "kill -CONT $(head -1 /data/postgres/postmaster.pid)"},
			{"an etcd member hangs", followers[0], "kill -STOP $(pidof etcd)", "kill -CONT $(pidof etcd)"},
			{"Redis is full", queue, "redis-cli config set maxmemory 1", "redis-cli config set maxmemory 0"},
			{"Redis hangs", queue, "redis-cli client pause 14000 all", "true"},
		} {
			r.awaitHealth()
			screen.SeeNo(`\d problem`)
			r.run(c.pod, "sh", "-c", c.fault)
			began := time.Now()
			screen.See(`live +\d problem`)
			b.Logf("%s: %.1f s", c.name, time.Since(began).Seconds())
			r.run(c.pod, "sh", "-c", c.cure)
		}
	}
}
