package controllers

import (
	"context"
	"time"

	"github.com/ballast-ops/ballast/controllers/chaos"
	"github.com/ballast-ops/ballast/controllers/mirror"
	"github.com/ballast-ops/ballast/controllers/mirror/serve"
	"github.com/ballast-ops/ballast/controllers/system"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// openMirror gives env its mirror, which keeps nothing in a pod: nobody reads it there.
func openMirror(env *system.Env, dir string) {
	settings := env.Settings
	config := mirror.Config{Dir: dir, Size: settings.MirrorSize, Retention: settings.MirrorRetention, Heard: env.Client.Link.LastHeard}
	if !settings.Process.ReadsMirror() && kube.InCluster() {
		config.Size = 0
	}
	config.Report = func(problem string) {
		if env.Store.SetMirror(problem); problem != "" {
			env.Log.Info("mirror", "problem", problem)
		}
	}
	env.Mirror, env.Recovers = mirror.New(config), mirror.OpenQueue(dir)
	env.Cache.Remember(env.Mirror)
	switch settings.Process {
	case state.Console:
		env.Cache.Recall(kube.RecallAtStart)
	case state.Looking:
		env.Cache.Recall(kube.RecallOffline)
	}
	env.Store.Timeline.OnChange(func(_, after *state.Event) {
		if after != nil && env.Store.Witnessed(*after) {
			env.Mirror.KeepEvent(*after)
		}
	})
	env.Workers.GoSupport("mirror", env.Mirror.Run)
}

// FlushMirror waits until the mirror holds all that has been seen.
func (e *Engine) FlushMirror(ctx context.Context) { e.env.Mirror.Flush(ctx) }

// closeMirror gives `get` the time to store a large cluster, which it has printed by now. All else
// may have been told to be gone soon.
func (e *Engine) closeMirror() {
	timeout := 2 * time.Second
	if e.env.Settings.Process == state.Looking {
		timeout = 30 * time.Second
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	e.env.Mirror.Close(ctx)
}

// recallTimeline is a queue of one pass, so that Settle waits for it.
func (e *Engine) recallTimeline() {
	if !e.env.Settings.Process.ReadsMirror() {
		return
	}
	worker.NewQueue(e.env.Workers, "stored timeline", 1, func(ctx context.Context, _ bool) (time.Duration, error) {
		for _, event := range e.env.Mirror.Events(ctx) {
			if _, known := e.env.Store.Timeline.Get(event.ID); !known && e.env.Cache.Scope.Covers(event.Namespace) {
				e.env.Store.Record(event)
			}
		}
		return 0, nil
	}).Add(true)
}

// ReadsMirror reports whether lists come from the mirror just now.
func (e *Engine) ReadsMirror() bool {
	return e.env.Client != nil && mirror.RouteOf(mirror.Read, e.env.Client.Link.State()) == mirror.MirrorOnly
}

// awaitLiveRows holds a console's plan back while the rows that it may read come from the mirror.
func (e *Engine) awaitLiveRows(ctx context.Context, namespace string) error {
	if e.env.Settings.Process != state.Console {
		return nil
	}
	pods, sets := e.env.Cache.Pods(), e.env.Cache.StatefulSets()
	mirrored := func() bool { return pods.Mirrored() || sets.Mirrored() || e.systems.redis.Mirrored(namespace) }
	if !mirrored() {
		return nil
	}
	for mirrored() {
		if err := worker.Sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
	// The rows that derive from those follow within moments, but a reconciler may never rest.
	brief, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = e.env.Workers.Idle(brief)
	return ctx.Err()
}

// proposeQueuedRecover plans from what was last seen.
func (e *Engine) proposeQueuedRecover(ctx context.Context, request chaos.RecoverRequest) (*system.Proposal, error) {
	if e.env.Settings.Process == state.Subcommand {
		e.env.Cache.Recall(kube.RecallOffline)
		e.Watch("chaos", "operations")
		if err := e.Settle(ctx); err != nil {
			return nil, err
		}
	}
	return e.systems.chaos.ProposeQueuedRecover(request)
}

// SendQueued sends the recovers that an earlier run had to queue, and says what became of each.
// The console and --no-ui do so by themselves.
func (e *Engine) SendQueued(ctx context.Context) []string {
	if e.env.Client == nil {
		return nil
	}
	return e.systems.chaos.SendQueued(ctx)
}

// Serve answers as a Kubernetes API server on a loopback port until ctx ends. ready gets a
// kubeconfig that leads there.
func (e *Engine) Serve(ctx context.Context, port int, ready func(address string, kubeconfig []byte) error) error {
	config := serve.Config{Client: e.env.Client, Mirror: e.env.Mirror, Log: e.env.Log, Port: port, Namespace: e.env.Cache.Scope.Home}
	if namespaces := e.env.Cache.Scope.Namespaces; len(namespaces) > 0 {
		config.Namespace = namespaces[0]
	}
	return serve.Run(ctx, config, ready)
}
