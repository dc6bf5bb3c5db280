package mover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	maxAtomicFailures = 3
	// A job is all or nothing and forks its source. This size keeps the forks
	// few while progress still shows and a cancel loses little work.
	keysPerJob   = 250_000
	rangesPerJob = 512
)

// chooseMethods splits the legs of a round by the way they will move.
func (r *run) chooseMethods(ctx context.Context, legs []leg) (atomic, classic []leg, err error) {
	holdsStrays := sync.OnceValues(func() (bool, error) {
		if r.justChecked {
			return false, nil
		}
		return HoldsStrays(ctx, r.nodes, legs[0].target, slotsOfLegs(legs))
	})
	for _, l := range legs {
		obstacle := ""
		switch {
		case r.Method == Classic:
		case !CanBeAtomic(l.source, l.target):
			if r.Method == Atomic {
				obstacle = "both need Redis 8.4 or Valkey 9"
			}
		case r.atomicFailures >= maxAtomicFailures:
		default:
			strays, err := holdsStrays()
			if err != nil {
				return nil, nil, err
			}
			if !strays {
				atomic = append(atomic, l)
				continue
			}
			// This move left those keys, when both its ends failed over. Redis would discard them, and Valkey crashes on them.
			obstacle = l.target.Name + " holds keys of slots that it does not serve, which only the classic method keeps"
		}
		if obstacle != "" && r.Method == Atomic {
			return nil, nil, worker.Terminalf("cannot move slots atomically from %s to %s: %s; use --method auto", l.source.Name, l.target.Name, obstacle)
		}
		if obstacle != "" {
			r.note("%s", obstacle)
		}
		classic = append(classic, l)
	}
	return atomic, classic, nil
}

func (r *run) moveAtomic(ctx context.Context, legs []leg) error {
	var err error
	if legs[0].target.Atomic == topology.ValkeyAtomic {
		err = r.inParallel(legs, func(l leg) error { return r.runJobs(ctx, l) })
	} else { // A Redis node takes part in one job at a time.
		for _, l := range legs {
			if err = r.runJobs(ctx, l); err != nil || r.interrupted.Load() {
				break
			}
		}
	}
	return r.countFailure(err)
}

// jobError is a job that the servers refused or could not finish.
type jobError struct{ error }

func (r *run) countFailure(err error) error {
	var failed jobError
	if !errors.As(err, &failed) {
		return err
	}
	r.atomicFailures++
	if r.atomicFailures < maxAtomicFailures {
		return err
	}
	if r.Method == Atomic {
		return worker.Terminalf("atomic migration failed %d times: %v; use --method classic", maxAtomicFailures, err)
	}
	r.note("falling back to the classic method, as atomic migration failed %d times: %v", maxAtomicFailures, err)
	return nil
}

func (r *run) runJobs(ctx context.Context, l leg) error {
	slots := l.slots.List()
	counts, err := CountKeys(ctx, r.nodes, l.source, l.slots)
	if err != nil {
		return err
	}
	for len(slots) > 0 && !r.stopping() {
		size, keys := jobSize(slots, counts)
		part := topology.SlotsOf(slots[:size]...)
		slots, counts = slots[size:], counts[size:]
		if done, err := r.runJob(ctx, l, part, keys); !done || r.interrupted.Load() {
			return err
		}
	}
	return nil
}

func (r *run) runJob(ctx context.Context, l leg, slots topology.Slots, keys int64) (done bool, err error) {
	release, err := r.reserve(l, keys)
	if err != nil {
		return false, err
	}
	defer release()
	r.moved(Atomic, nil, 0)
	driver, id, err := r.startJob(ctx, l, slots)
	if err != nil {
		return false, err
	}
	if done, err := r.awaitJob(ctx, driver, id); !done {
		return false, err
	}
	r.moved(Atomic, slots, keys)
	err = r.awaitReplicas(ctx, l)
	return err == nil, err
}

// jobSize returns how many of the slots the next job takes, and their keys.
func jobSize(slots []int, counts []int64) (size int, keys int64) {
	for ranges := 0; size < len(slots) && keys < keysPerJob && ranges < rangesPerJob; size++ {
		if size > 0 && slots[size] != slots[size-1]+1 {
			ranges++
		}
		keys += counts[size]
	}
	return size, keys
}

// startJob returns the job's id and the node that drives it: Redis pulls, Valkey pushes.
func (r *run) startJob(ctx context.Context, l leg, slots topology.Slots) (driver *topology.Member, id string, err error) {
	var bounds []any
	for _, run := range slots {
		bounds = append(bounds, run.First, run.Last)
	}
	if err := r.fence(); err != nil {
		return nil, "", err
	}
	if l.target.Atomic == topology.RedisAtomic {
		driver = l.target
		id, err = r.nodes.Client(driver).Do(ctx, append([]any{"cluster", "migration", "import"}, bounds...)...).Text()
	} else {
		driver = l.source
		id, err = r.startValkeyJob(ctx, l, slices.Concat([]any{"cluster", "migrateslots", "slotsrange"}, bounds, []any{"node", l.target.ID}))
	}
	if err == nil {
		return driver, id, nil
	}
	if err = fmt.Errorf("start an atomic migration on %s: %w", driver.Name, err); pool.IsReply(err) {
		err = jobError{err}
	}
	return nil, "", err
}

// startValkeyJob finds the job's name by comparison, as Valkey does not return it.
func (r *run) startValkeyJob(ctx context.Context, l leg, command []any) (string, error) {
	before, err := r.nodes.Jobs(ctx, l.source)
	if err != nil {
		return "", err
	}
	if err := r.nodes.Client(l.source).Do(ctx, command...).Err(); err != nil {
		return "", err
	}
	after, err := r.nodes.Jobs(ctx, l.source)
	for _, job := range after {
		if !slices.ContainsFunc(before, func(old topology.Job) bool { return old.ID == job.ID }) {
			return job.ID, nil
		}
	}
	return "", cmp.Or(err, errors.New("the job was accepted but is not listed"))
}

// awaitJob follows a job to its end. A job outlives its client, so one that is
// failing, or no longer wanted, is cancelled.
func (r *run) awaitJob(ctx context.Context, driver *topology.Member, id string) (done bool, err error) {
	for try := 0; ; try++ {
		jobs, err := r.nodes.Jobs(ctx, driver)
		if err != nil {
			return false, err
		}
		job := topology.Job{State: topology.JobFailed, Error: "the node has forgotten it"}
		if i := slices.IndexFunc(jobs, func(j topology.Job) bool { return j.ID == id }); i >= 0 {
			job = jobs[i]
		}
		failure := jobError{fmt.Errorf("atomic migration on %s: %s", driver.Name, cmp.Or(job.Error, "it was cancelled"))}
		switch {
		case job.State == topology.JobDone:
			return true, nil
		case job.State == topology.JobFailed && r.stopping():
			return false, nil
		case job.State == topology.JobFailed:
			return false, failure
		case job.State == topology.JobRetrying:
			return false, cmp.Or(r.cancelJob(ctx, driver, id), error(failure))
		case r.stopping():
			return false, r.cancelJob(ctx, driver, id)
		case r.targetTrouble() != nil:
			return false, cmp.Or(r.cancelJob(ctx, driver, id), r.targetTrouble())
		}
		if err := r.fence(); err != nil {
			return false, err
		}
		if err := worker.Sleep(ctx, jobBackoff.Delay(try)); err != nil {
			return false, err
		}
	}
}

func (r *run) cancelJob(ctx context.Context, driver *topology.Member, id string) error {
	if err := r.fence(); err != nil {
		return err
	}
	if driver.Atomic == topology.RedisAtomic {
		return r.nodes.Do(ctx, driver, "cluster", "migration", "cancel", "id", id)
	}
	err := r.nodes.Client(driver).Do(ctx, "cluster", "cancelslotmigrations").Err()
	if err != nil && !redis.HasErrorPrefix(err, "No migrations ongoing") {
		return fmt.Errorf("cancel the atomic migration on %s: %w", driver.Name, err)
	}
	return nil
}

// adoptJobs sees out the jobs that an earlier run of this plan left in the servers.
func (r *run) adoptJobs(ctx context.Context, cluster *topology.Cluster) error {
	driven := false
	for _, m := range cluster.Masters() {
		for _, job := range m.Jobs {
			if m.Atomic == topology.RedisAtomic && job.Target == m.ID || m.Atomic == topology.ValkeyAtomic && job.Source == m.ID {
				driven = true
				if _, err := r.awaitJob(ctx, m, job.ID); err != nil {
					return r.countFailure(err)
				}
			}
		}
	}
	if driven {
		return nil
	}
	// Only the passive end is left, and it ends by itself once it notices.
	_, err := r.nodes.Await(ctx, r.Timeout/maxRetries, func(c *topology.Cluster) error {
		if slots := c.InJobs(); len(slots) > 0 {
			return fmt.Errorf("an abandoned migration of %s has not ended", slots.Brief())
		}
		return nil
	})
	return err
}
