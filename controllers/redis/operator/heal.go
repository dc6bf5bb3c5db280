package operator

import (
	"context"
	"errors"
	"time"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pods"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/redis/admin"
	"github.com/ballast-ops/ballast/controllers/redis/mover"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/state"
)

// healAnnotation, set to "true" on a StatefulSet, has a headless ballast repair its Redis Cluster.
const healAnnotation = "ballast.ops/heal"

const (
	healEvery = 2 * time.Second
	// searchEvery is how often the other workloads are searched for nodes that are missed.
	searchEvery = 15 * time.Second
)

func (o *Operator) heal(ctx context.Context, name state.Name) (time.Duration, error) {
	key := stateKey{Name: name, healed: true}
	set, found := o.Cache.StatefulSets().Get(name.Namespace, name.Name)
	if !found || o.Finder.Off() || set.Annotations[healAnnotation] != "true" || !o.Policy.ReconcilesOptedIn(state.SystemRedis) {
		return o.drop(key), nil
	}
	c, cluster, err := o.surveyHealed(ctx, key)
	if errors.Is(err, pods.ErrNoRedis) {
		return time.Minute, nil
	} else if err != nil {
		return 0, err
	}
	rules := admin.Rules{AllPods: true, OpenFor: abandonedAfter}
	decision := admin.Repair(cluster, rules)
	if _, due := c.debouncer.Due(decision, time.Now()); !due {
		if len(decision.Steps) > 0 {
			return 2 * whileBusy, nil
		}
		return healEvery, nil
	}
	err = o.locked(ctx, name.Namespace, c.workloads, "healing "+name.Name, func(ctx context.Context, locks runner.Locks, unfinished error) error {
		if cluster, err = c.nodes.Survey(ctx); err != nil {
			return err
		}
		rules.OnlyAddresses = unfinished != nil
		if step, due := c.debouncer.Due(admin.Repair(cluster, rules), time.Now()); due {
			return o.take(ctx, name, c, cluster, step, "repairing", locks, mover.Options{Stop: ctx.Done()})
		}
		return unfinished
	})
	if isHeld(err) {
		return healEvery, nil
	}
	return whileBusy, err
}

func (o *Operator) surveyHealed(ctx context.Context, key stateKey) (*clusterState, *topology.Cluster, error) {
	o.mu.Lock()
	c := o.states[key]
	o.mu.Unlock()
	if c != nil {
		cluster, err := c.nodes.Survey(ctx)
		if err != nil || len(cluster.Missing()) == 0 || time.Since(c.found) < searchEvery {
			return c, cluster, err
		}
	}
	family, nodes, err := o.Finder.Family(ctx, key.Namespace, key.Name.Name)
	if err != nil {
		return nil, nil, err
	}
	nodes.Close()
	c = o.stateOf(key, family.Workloads)
	c.found = time.Now()
	cluster, err := c.nodes.Survey(ctx)
	return c, cluster, err
}
