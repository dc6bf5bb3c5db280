//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/test/harness"
)

// BenchmarkCheck asks 50 real databases of three members each, by port-forward, over a link with a
// round trip of 10 ms. It needs a lab of three nodes.
func BenchmarkCheck(b *testing.B) {
	user, client := onCluster(b)
	r := &rig{user, b, client}
	// The probes of 150 pods would take both cores.
	slowProbes := []string{"periodSeconds: 2", "periodSeconds: 10"}
	for i := range 50 {
		switch {
		case i < 4:
			name := fmt.Sprint("pg", i)
			r.startDatabase("patroni", append(slowProbes, "name: pg", "name: "+name, "scope: pg", "scope: "+name, "Name: pg", "Name: "+name, "loop_wait: 2", "loop_wait: 10", "ttl: 20", "ttl: 60")...)
		case i < 20:
			name := fmt.Sprint("kv", i)
			r.startDatabase("etcd", append(slowProbes, "localhost/etcd", "localhost/etcd", "- name: etcd", "- name: etcd", "/data/etcd", "/data/etcd", "etcd", name,
				"          env:\n", "          env:\n            - {name: ETCD_HEARTBEAT_INTERVAL, value: '1000'}\n            - {name: ETCD_ELECTION_TIMEOUT, value: '10000'}\n")...)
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
