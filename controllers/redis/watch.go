package redis

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	redisdriver "github.com/ballast-ops/ballast/controllers/driver/redis"
	"github.com/ballast-ops/ballast/controllers/driver/redis/pods"
	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/driver/sentinel"
	"github.com/ballast-ops/ballast/controllers/redis/operator"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// namespaceWatch is touched only by its namespace's reconcile, but for what its lock guards.
type namespaceWatch struct {
	nodes, sentinels *pool.Pool
	// asked and surveyed are when the last survey began and ended.
	asked, surveyed time.Time
	overdue         worker.Overdue
	// databases are the rows that were last published.
	databases []state.Database
	// mirrorRead is true once the mirror has been asked.
	mirrorRead bool
	// servers and mirrored are guarded by Controller.mu.
	servers  int
	mirrored bool
}

const (
	// minPause keeps a storm of pod changes from becoming a storm of surveys.
	minPause = 200 * time.Millisecond
	// serversPerPause is how many servers are asked at the full rate; more slow it down.
	serversPerPause = 60
)

// Watch publishes the rows, and starts the reconcilers that the policy allows.
func (s *Controller) Watch() {
	if s.Finder == nil {
		return
	}
	s.watchRows()
	if s.Process.StaysUp {
		s.operator.Watch()
	}
}

func (s *Controller) watchRows() {
	rows := worker.NewQueue(s.Workers, "redis rows", 4, s.publish)
	s.mu.Lock()
	s.rows = rows
	s.mu.Unlock()
	s.Cache.Pods().OnChange(func(before, after *corev1.Pod) {
		if pod := cmp.Or(after, before); pods.Server(pod) != nil || pods.Sentinel(pod) != nil {
			s.expect(pod.Namespace)
			rows.Add(pod.Namespace)
		}
	})
	s.Cache.StatefulSets().OnChange(func(before, after *appsv1.StatefulSet) {
		if set := cmp.Or(after, before); pods.RunsServers(set) {
			rows.Add(set.Namespace)
		}
	})
	s.Cache.Pods().OnState(s.refreshAll)
	s.operator.Resources().OnChange(func(before, after *unstructured.Unstructured) { rows.Add(cmp.Or(after, before).GetNamespace()) })
	s.Store.Operations.OnChange(func(before, after *state.Operation) {
		if after != nil && after.Namespace != "" && doing[after.Kind] != "" && (before == nil || before.State != after.State) {
			rows.Add(after.Namespace)
		}
	})
	s.Workers.Go("redis connections", func(ctx context.Context) {
		<-ctx.Done()
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, watch := range s.watched {
			watch.nodes.Close()
			watch.sentinels.Close()
		}
	})
}

// expect keeps the header from saying "no problems" before a namespace's first survey.
func (s *Controller) expect(namespace string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watched[namespace] == nil {
		s.watched[namespace] = s.newWatch(namespace)
		s.Store.Databases.Replace(namespace, state.Database{ID: namespace, Namespace: namespace, Pending: true})
	}
}

// SetActiveView says which view is open. A move is followed closely only while the Redis view shows it.
func (s *Controller) SetActiveView(view state.View) {
	s.mu.Lock()
	changed := s.view != view
	s.view = view
	s.mu.Unlock()
	if changed {
		s.refreshAll()
	}
}

func (s *Controller) refreshAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for namespace := range s.watched {
		s.rows.Add(namespace)
	}
}

func (s *Controller) pause(rows []state.RedisCluster) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	pause := time.Second
	if (s.view == state.ViewRedis || s.view == "") && slices.ContainsFunc(rows, func(row state.RedisCluster) bool { return row.Busy }) {
		pause = minPause
	}
	servers := lo.SumBy(lo.Values(s.watched), func(watch *namespaceWatch) int { return watch.servers })
	return pause * time.Duration(1+servers/serversPerPause)
}

func (s *Controller) watchOf(namespace string) *namespaceWatch {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watched[namespace] == nil {
		s.watched[namespace] = s.newWatch(namespace)
	}
	return s.watched[namespace]
}

// publish surveys a namespace. While that cannot be done the last rows stay, and the header says how old they are.
func (s *Controller) publish(ctx context.Context, namespace string) (time.Duration, error) {
	watch := s.watchOf(namespace)
	if wait := minPause - time.Since(watch.surveyed); wait > 0 {
		return wait, nil
	}
	if s.Cache.Pods().View().Mirrored() {
		return s.showMirror(ctx, namespace, watch), nil
	}
	all, err := s.Finder.Pods(ctx, namespace)
	if s.Cache.Pods().State(namespace) == state.Forbidden {
		s.show(namespace, watch, 0, nil)
		return 0, nil
	}
	if err != nil || s.Client.Link.State().State == state.Offline {
		return s.showMirror(ctx, namespace, watch), nil
	}
	var servers []*topology.Member
	var sentinels []sentinel.Sentinel
	var asking errgroup.Group
	watch.asked = time.Now()
	asking.Go(func() (err error) { servers, err = watch.nodes.Servers(ctx); return err })
	asking.Go(func() (err error) {
		sentinels, err = sentinel.AskAll(ctx, s.Finder, watch.sentinels, namespace)
		return err
	})
	watch.overdue.Time(func() { err = asking.Wait() }, func() { s.showOverdue(namespace, watch) })
	watch.surveyed = time.Now()
	if s.Workers.SleptSince(watch.asked) {
		return minPause, nil // its questions have timed out meanwhile
	}
	if err != nil || slices.ContainsFunc(servers, redisdriver.Unreached) && !s.Finder.Direct() && !s.Client.Link.Answers(ctx) {
		return s.showMirror(ctx, namespace, watch), nil
	}
	watch.nodes.Prune(lo.Map(servers, func(m *topology.Member, _ int) string { return m.Name }))
	watch.sentinels.Prune(lo.Map(sentinels, func(s sentinel.Sentinel, _ int) string { return s.Name }))
	var rows []state.RedisCluster
	families := pods.Families(all, servers)
	for i, watching := range sentinel.Assign(sentinels, families, all) {
		row := redisdriver.Describe(namespace, families[i], watching, s.targetOf(namespace, families[i]))
		s.markWork(ctx, &row)
		rows = append(rows, row)
	}
	rows = s.addFailedResources(ctx, namespace, rows)
	s.show(namespace, watch, len(servers), rows)
	if len(rows) == 0 {
		return 0, nil
	}
	return s.pause(rows), nil
}

// addFailedResources shows what a Redis resource has left unfinished, has lost or has failed at, also when it has no pod.
func (s *Controller) addFailedResources(ctx context.Context, namespace string, rows []state.RedisCluster) []state.RedisCluster {
	for _, resource := range s.operator.Resources().List(namespace) {
		why, refused := operator.Trouble(resource)
		loss := operator.Loss(resource)
		why = cmp.Or(why, loss.Message)
		target := state.Ref{Kind: state.KindRedis, Namespace: namespace, Name: resource.GetName()}
		i := slices.IndexFunc(rows, func(row state.RedisCluster) bool { return row.Target == target })
		if i >= 0 && !rows[i].Busy {
			rows[i].Unfinished = operator.Unfinished(resource)
		}
		if i < 0 && resource.GetDeletionTimestamp() == nil {
			row := state.RedisCluster{ID: string(resource.GetUID()), Namespace: namespace, Name: target.Name, Target: target, Nodes: []state.RedisNode{}}
			if why == "" {
				row.Work = s.operator.Doing(ctx, kube.NameOf(resource))
				row.State, row.Busy = state.RedisState(row.Work), row.Work != ""
			}
			if why == "" && !row.Busy {
				row.Unfinished = cmp.Or(operator.Unfinished(resource), "it has no pod")
				row.State, row.Reason, row.Troubled = state.RedisDown, "it has no pod, and nothing is reconciling it", true
			}
			i, rows = len(rows), append(rows, row)
		}
		if why == "" || i < 0 {
			continue
		}
		rows[i].Loss = loss
		if row := &rows[i]; row.State == "" || row.State == state.RedisOK {
			row.State, row.Reason, row.Troubled = state.RedisDegraded, state.Sanitize(why), true
			if refused {
				row.State = state.RedisRefused
			}
		}
	}
	return rows
}

// targetOf chooses the name by which commands reach a family.
func (s *Controller) targetOf(namespace string, family pods.Family) state.Ref {
	if _, found := s.operator.Resources().Get(namespace, family.Name); family.Resource || found && family.Workloads[0] != family.Name {
		return state.Ref{Kind: state.KindRedis, Namespace: namespace, Name: family.Name}
	}
	for _, workload := range family.Workloads {
		if _, found := s.Cache.StatefulSets().Get(namespace, workload); found {
			return state.Ref{Kind: state.KindStatefulSet, Namespace: namespace, Name: workload}
		}
	}
	return state.Ref{Kind: state.KindPod, Namespace: namespace, Name: family.Servers[0].Name}
}

// showMirror shows the mirror's rows for a namespace that has not been surveyed yet, and says when to
// try the survey again.
func (s *Controller) showMirror(ctx context.Context, namespace string, watch *namespaceWatch) time.Duration {
	if !watch.mirrorRead && s.Process.ShowsMirror {
		rows, asOf := s.Mirror.Redis(ctx, namespace)
		s.mu.Lock()
		watch.mirrorRead, watch.mirrored = true, true
		s.mu.Unlock()
		s.Store.SetSource(state.Source{Resource: state.SourceRedis, Namespace: namespace, State: state.Stale, AsOf: asOf, Catching: true})
		s.replaceRows(namespace, watch, rows)
	}
	return time.Second
}

// show publishes rows that are live, in place of any from the mirror.
func (s *Controller) show(namespace string, watch *namespaceWatch, servers int, rows []state.RedisCluster) {
	s.replaceRows(namespace, watch, rows)
	s.Mirror.KeepRedis(namespace, rows)
	s.mu.Lock()
	wasMirrored := watch.mirrored
	watch.servers, watch.mirrored, watch.mirrorRead = servers, false, true
	s.mu.Unlock()
	if wasMirrored {
		s.Store.SetSource(state.Source{Resource: state.SourceRedis, Namespace: namespace, State: state.Live})
	}
}

func (s *Controller) replaceRows(namespace string, watch *namespaceWatch, rows []state.RedisCluster) {
	watch.databases = lo.Map(rows, func(row state.RedisCluster, _ int) state.Database {
		database := redisdriver.DatabaseOf(row)
		before, _ := s.Store.Databases.Get(database.ID)
		database.DateSilences(before, watch.asked)
		return database
	})
	s.Store.Redis.Replace(namespace, rows...)
	s.Store.Databases.Replace(namespace, watch.databases...)
}

// showOverdue leaves the placeholder of a first survey alone.
func (s *Controller) showOverdue(namespace string, watch *namespaceWatch) {
	if len(watch.databases) > 0 {
		s.Store.Databases.Replace(namespace, lo.Map(watch.databases, func(database state.Database, _ int) state.Database {
			database.Overdue = true
			return database
		})...)
	}
}

// activity is work that this process does on a cluster.
type activity struct {
	name   state.RedisState
	moving topology.Slots
}

// doing is the state that a row shows during each kind of operation.
var doing = map[string]state.RedisState{
	kindRebalance: "rebalancing", kindRepair: "repairing", kindScale: "scaling", state.OperationSwitchover: "switching", state.OperationRestart: "restarting",
}

// markWork shows what is being done to a cluster in place of the disorder that it causes.
func (s *Controller) markWork(ctx context.Context, row *state.RedisCluster) {
	var reconciling state.RedisState
	if row.Target.Kind == state.KindRedis {
		reconciling = state.RedisState(s.operator.Doing(ctx, state.Name{Namespace: row.Namespace, Name: row.Target.Name}))
	}
	for _, workload := range row.Members {
		s.mu.Lock()
		work := s.work[workload]
		s.mu.Unlock()
		for _, op := range s.Store.Operations.Of(workload) {
			if op.State == state.Running {
				work.name = cmp.Or(work.name, doing[op.Kind])
			}
		}
		if work.name = cmp.Or(work.name, reconciling); work.name == "" {
			continue
		}
		row.Busy, row.Work = true, string(work.name)
		if len(work.moving) > 0 {
			row.Moving = redisdriver.RangesOf(work.moving)
		}
		if row.State != state.RedisDown && row.State != state.RedisUnreachable {
			row.State, row.Reason, row.Troubled = work.name, "", false
		}
		return
	}
}

func (s *Controller) setWork(namespace string, workloads []string, work activity) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, workload := range workloads {
		name := state.Name{Namespace: namespace, Name: workload}
		if s.rows != nil && s.work[name].name != work.name {
			s.rows.Add(namespace)
		}
		s.work[name] = work
		if work.name == "" {
			delete(s.work, name)
		}
	}
}

func (s *Controller) newWatch(namespace string) *namespaceWatch {
	return &namespaceWatch{nodes: pool.New(s.Finder.HealthConfig(namespace)), sentinels: pool.New(s.Finder.SentinelConfig(namespace))}
}
