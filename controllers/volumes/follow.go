package volumes

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	followEvery = 30 * time.Second
	// An edit that was refused is planned again soon; one that failed half way, much later.
	retryRefused = 10 * time.Second
	retryFailed  = 30 * time.Minute
)

// follower carries out edits of TidbClusters under --manage volumes, each as an operation.
type follower struct {
	*lister
	leases *runner.NamespaceLeases
	queue  *worker.Queue[state.Name]

	mu sync.Mutex
	// busy holds the clusters that have a request under way.
	busy      map[state.Name]bool
	notBefore map[attempt]time.Time
}

type attempt struct {
	cluster state.Name
	command string
}

func startFollower(s *Controller, l *lister) {
	f := &follower{
		lister: l, leases: s.Runner.NamespaceLeases(state.SystemVolumes, time.Second),
		busy: map[state.Name]bool{}, notBefore: map[attempt]time.Time{},
	}
	f.queue = worker.NewQueue(s.Workers, "tidbclusters", 1, f.reconcile)
	everything := func() {
		f.setMode(kube.OperatorAbsent)
		for _, cluster := range l.clusters.List("") {
			f.queue.Add(kube.NameOf(cluster))
		}
	}
	everything()
	s.Policy.OnChange(everything)
	l.clusters.OnChange(func(before, after *unstructured.Unstructured) { f.queue.Add(kube.NameOf(cmp.Or(after, before))) })
	s.Store.Volumes.OnChange(func(_, after *state.Volume) {
		if after != nil && after.TidbCluster != "" {
			f.queue.Add(state.Name{Namespace: after.Namespace, Name: after.TidbCluster})
		}
	})
}

func (f *follower) setMode(presence kube.Presence) {
	mode := state.Mode{System: state.SystemVolumes, Reconciling: f.Policy.Manages(state.SystemVolumes)}
	if presence == kube.OperatorRunning {
		mode.Operator = "tidb-operator"
	}
	f.Store.SetMode(mode)
}

func (f *follower) reconcile(ctx context.Context, name state.Name) (time.Duration, error) {
	object, found := f.clusters.Get(name.Namespace, name.Name)
	if !found || !f.Policy.Writes() {
		return 0, nil
	}
	presence, err := f.operator.Presence(ctx)
	if err != nil {
		return 0, err
	}
	f.setMode(presence)
	if !f.Policy.Manages(state.SystemVolumes) || presence == kube.OperatorRunning || !f.claims.Live(name.Namespace) {
		return followEvery, nil
	}
	volumes := desiredOf(object)
	for _, stem := range slices.SortedFunc(maps.Keys(volumes), func(a, b state.Name) int { return strings.Compare(a.Name, b.Name) }) {
		if request, ok := requestFor(name, volumes[stem]); ok && f.behind(stem, volumes[stem]) {
			f.begin(name, request)
		}
	}
	return retryRefused, nil
}

// begin follows a request, unless its cluster is busy or it was tried too recently.
func (f *follower) begin(cluster state.Name, request ResizeRequest) {
	key := attempt{cluster, request.Command().String()}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.busy[cluster] || time.Now().Before(f.notBefore[key]) {
		return
	}
	f.busy[cluster] = true
	f.Workers.Go(key.command, func(ctx context.Context) {
		pause := f.follow(ctx, request)
		f.mu.Lock()
		defer f.mu.Unlock()
		f.notBefore[key] = time.Now().Add(pause)
		delete(f.busy, cluster)
		f.queue.Add(cluster)
	})
}

func requestFor(cluster state.Name, d desired) (ResizeRequest, bool) {
	size, err := state.ParseSize(d.Size.String())
	request := ResizeRequest{
		Target: state.Ref{Kind: state.KindTidb, Namespace: cluster.Namespace, Name: cluster.Name},
		Member: d.Member, Volume: d.Name, Size: size, Class: d.Class, AttributesClass: d.AttributesClass,
	}
	return request, err == nil && d.Invalid == nil && !d.paused
}

// behind judges from the cache whether a volume is worth planning for. Its rows may lag the spec.
func (f *follower) behind(stem state.Name, d desired) bool {
	phases := map[state.VolumePhase]bool{}
	for _, c := range f.claimsByStem.Get(stem) {
		if isBound(c) {
			known := f.classes.get(namedClass(c), effectiveClass(c), d.Class)
			phases[assess(c, &desiredChange{goal: d.goal(), paced: true}, known, f.Modifiers, "", time.Now()).phase] = true
		}
	}
	if phases[state.VolumePending] {
		return false
	}
	for _, set := range f.setsByStem.Get(stem) {
		return phases[state.VolumePreparing] || !phases[state.VolumeCannotModify] && d.goal().changesTemplate(templateWithStem(set, stem.Name))
	}
	// With no StatefulSet, an earlier process may have stopped between the delete and the create.
	return f.desiredState.resizing(stem)
}

// follow says how long to leave the request alone afterwards.
func (f *follower) follow(ctx context.Context, request ResizeRequest) time.Duration {
	target, quiet := request.Target, func(state.Progress) {}
	err := f.leases.Do(ctx, target.Namespace, func(ctx context.Context) error {
		journals, err := f.Runner.List(ctx, target.Namespace)
		if err != nil {
			return state.Refuse("%w", err)
		}
		for _, journal := range journals {
			p, ok := planOf(journal)
			if !ok || journal.State.Final() || journal.Target != target {
				continue
			}
			if p.Tidb == nil || !p.Tidb.Follows {
				return &kube.HeldError{Holder: journal.AskedBy, Purpose: journal.Name.Name}
			}
			_, err = f.Runner.Continue(ctx, journal, quiet)
			return err
		}
		proposal, err := f.propose(ctx, request, true)
		switch {
		case err != nil:
			return state.Refuse("%w", err)
		case proposal.Task == nil:
			return nil
		}
		_, err = f.Runner.Run(ctx, request.Command().String(), proposal.Task, quiet)
		return err
	})
	switch {
	case err == nil || ctx.Err() != nil || errors.As(err, new(*kube.HeldError)):
		return time.Second
	case errors.Is(err, runner.ErrCancelled):
		return retryFailed
	}
	f.Log.Warn("cannot follow a TidbCluster", "cluster", target.Args(), "error", err)
	if !state.IsRefusal(err) && !kube.IsTransient(err) && !errors.Is(err, kube.ErrLockLost) {
		return retryFailed
	}
	f.Store.Record(state.Event{
		ID: target.Args() + request.Command().String(), Time: time.Now(), Namespace: target.Namespace, Workload: target.Name + "-" + request.Member,
		System: state.SystemVolumes, Object: target.String(), Text: "cannot follow its spec: " + err.Error(), Alarming: true,
	})
	return retryRefused
}
