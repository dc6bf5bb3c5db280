package pool

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
)

// What this finds may be killed, so it must find only connections that bear ballast's names.
func FuzzParseClients(f *testing.F) {
	f.Add("id=4 name=" + lockPrefix + "abc:ops@host idle=3 cmd=ping\nid=5 name=" + workPrefix + "abc idle=0\nid=6 name=ballasted idle=1\n")
	f.Fuzz(func(t *testing.T, reply string) {
		for _, c := range parseClients(reply) {
			prefix := workPrefix
			if c.locks {
				prefix = lockPrefix
			}
			if !strings.Contains(reply, "name="+prefix+c.token) {
				t.Fatalf("it finds %+v", c)
			}
		}
	})
}

func FuzzParseJobs(f *testing.F) {
	f.Add("state", "failed", "0-10 12")
	f.Fuzz(func(t *testing.T, field, value, slots string) {
		reply := redis.NewCmdResult([]any{[]any{field, value, "slots", slots, "slot_ranges", slots, "odd"}}, nil)
		for _, kind := range []topology.Atomic{topology.RedisAtomic, topology.ValkeyAtomic} {
			jobs := parseJobs(kind, reply)
			if _, unreadable := topology.ParseSlots(slots); len(jobs) != 1 || unreadable != nil && jobs[0].Slots.Count() != topology.SlotCount {
				t.Fatalf("got %+v", jobs)
			}
		}
	})
}
