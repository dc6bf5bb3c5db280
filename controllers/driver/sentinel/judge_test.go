package sentinel

import (
	"maps"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/workload"
)

func server(name string, replica bool) *topology.Member {
	return &topology.Member{Name: name, ConfigKnown: true, Info: topology.Info{RunID: "run-" + name, Replica: replica, MasterLinkUp: replica, Priority: 100}}
}

func entry(name string, changes map[string]string) Instance {
	fields := map[string]string{"ip": name + ".queue", "port": "6379", "runid": "run-" + name, "flags": "slave", "last-ok-ping-reply": "400"}
	maps.Copy(fields, changes)
	return instanceOf(fields)
}

func watching(replicas ...Instance) []Sentinel {
	return []Sentinel{{
		Endpoint: pool.Endpoint{Name: "sentinel-0"}, Pod: &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "sentinel", Image: "redis:7.0"}}}},
		Watches: []Watch{{Instance: entry("queue-0", nil), Name: "main", Quorum: 1, DownAfter: 30 * time.Second, Replicas: replicas}},
	}}
}

// The entries are those through which a Sentinel of Redis 7.0 goes when a replica's pod is replaced.
func TestAReplacedReplicaCountsOnlyOnceASentinelHasReachedIt(t *testing.T) {
	servers := []*topology.Member{server("queue-0", false), server("queue-1", true), server("queue-2", true)}
	to := func(name, other string) workload.Handover {
		return workload.Handover{From: workload.Member{Name: "queue-0"}, To: workload.Member{Name: name}, Others: []string{other}}
	}
	for name, c := range map[string]struct {
		changes                     map[string]string
		reached, promotable, steers bool
	}{
		"dialling the old address": {map[string]string{"runid": "old"}, false, true, true},
		"silent, and not yet down": {map[string]string{"runid": "old", "last-ok-ping-reply": "5200"}, false, false, true},
		"given up":                 {map[string]string{"runid": "old", "flags": "s_down,slave"}, false, false, false},
		"just heard of":            {map[string]string{"runid": "", "flags": "slave,disconnected"}, false, false, false},
		"found again":              {nil, true, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			g := Group{Servers: servers, Sentinels: watching(entry("queue-1", nil), entry("queue-2", c.changes))}
			if got := strings.Join(Judge(g.Sentinels, servers).Unreached, " "); (got == "") != c.reached || !c.reached && got != "queue-2" {
				t.Errorf("unreached: %q", got)
			}
			if _, err := g.Plan(to("queue-2", "queue-1")); (err == nil) != c.reached {
				t.Errorf("a switchover to it: %v", err)
			}
			if plan, err := g.Plan(to("queue-1", "queue-2")); err != nil || strings.Contains(plan, "as the Sentinel chooses") == c.steers {
				t.Errorf("a switchover to the other: %q, %v", plan, err)
			}
			if why := Judge(watching(entry("queue-2", c.changes)), servers).NoFailover; (why == "") != c.promotable {
				t.Errorf("as the only replica on the list: %q", why)
			}
		})
	}
}
