package pool

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
)

// Jobs returns the atomic migrations that a node remembers, finished ones included.
func (p *Pool) Jobs(ctx context.Context, m *topology.Member) ([]topology.Job, error) {
	reply := p.Client(m).Do(ctx, jobsCommand(m.Atomic)...)
	if err := reply.Err(); err != nil {
		return nil, fmt.Errorf("list the migrations on %s: %w", m.Name, err)
	}
	return parseJobs(m.Atomic, reply), nil
}

func jobsCommand(kind topology.Atomic) []any {
	if kind == topology.ValkeyAtomic {
		return []any{"cluster", "getslotmigrations"}
	}
	return []any{"cluster", "migration", "status", "all"}
}

func parseJobs(kind topology.Atomic, reply *redis.Cmd) []topology.Job {
	entries, _ := reply.Slice()
	var jobs []topology.Job
	for _, entry := range entries {
		pairs, _ := entry.([]any)
		f := map[string]string{}
		for i := 0; i+1 < len(pairs); i += 2 {
			f[fmt.Sprint(pairs[i])] = fmt.Sprint(pairs[i+1])
		}
		job, slots := topology.Job{ID: f["id"], Source: f["source"], Target: f["dest"], Error: f["last_error"]}, f["slots"]
		if kind == topology.ValkeyAtomic {
			job, slots = topology.Job{ID: f["name"], Source: f["source_node"], Target: f["target_node"], Error: f["message"]}, f["slot_ranges"]
		}
		var err error
		if job.Slots, err = topology.ParseSlots(slots); err != nil {
			job.Slots = topology.AllSlots() // Unknown must not read as harmless.
		}
		switch state := f["state"]; {
		case state == "completed" || state == "success":
			job.State = topology.JobDone
		case state == "failed" && kind == topology.RedisAtomic && f["operation"] == "import":
			job.State = topology.JobRetrying
		case state == "failed" || state == "canceled" || state == "cancelled":
			job.State = topology.JobFailed
		}
		jobs = append(jobs, job)
	}
	return jobs
}
