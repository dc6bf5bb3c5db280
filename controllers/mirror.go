package controllers

import (
	"context"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/ballast-ops/ballast/controllers/chaos"
	"github.com/ballast-ops/ballast/controllers/mirror"
	"github.com/ballast-ops/ballast/controllers/mirror/serve"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// openMirror keeps nothing in a pod, since nobody reads it there.
func (e *Engine) openMirror(dir string) {
	settings := e.settings
	config := mirror.Config{Dir: dir, Size: settings.MirrorSize, Retention: settings.MirrorRetention, Heard: e.client.Link.LastHeard}
	if !settings.Process.ShowsMirror && kube.InCluster() {
		config.Size = 0
	}
	config.Report = e.reportStorage
	e.mirror = mirror.New(config)
	e.cache.SetPersister(e.mirror)
	if settings.Process.ShowsMirror && settings.Process.StaysUp {
		e.cache.SetLoadPolicy(kube.LoadAtStart)
	} else if settings.Process.ShowsMirror {
		e.cache.SetLoadPolicy(kube.LoadOffline)
	}
	e.store.Timeline.OnChange(func(_, after *state.Event) {
		if after != nil && e.store.Witnessed(*after) {
			e.mirror.KeepEvent(*after)
		}
	})
	e.workers.GoSupport("mirror", e.mirror.Run)
}

func (e *Engine) reportStorage(problem string) {
	e.store.SetMirror(problem)
	if problem != "" {
		e.log.Info("mirror", "problem", problem)
	}
}

// FlushMirror waits until the mirror holds all that has been seen.
func (e *Engine) FlushMirror(ctx context.Context) { e.mirror.Flush(ctx) }

// closeMirror gives `get` the time to store a large cluster, which it has printed by now. All else
// may have been told to be gone soon.
func (e *Engine) closeMirror() {
	timeout := 2 * time.Second
	if !e.settings.Process.Writes {
		timeout = 30 * time.Second
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	e.mirror.Close(ctx)
}

// loadTimeline is a queue with one key, so that Settle waits for it.
func (e *Engine) loadTimeline() {
	if e.client == nil {
		return
	}
	e.systems.shared.Load(e.settings.Process.Records)
	if !e.settings.Process.ShowsMirror {
		return
	}
	worker.NewQueue(e.workers, "stored timeline", 1, func(ctx context.Context, _ bool) (time.Duration, error) {
		for _, event := range e.mirror.Events(ctx) {
			if _, known := e.store.Timeline.Get(event.ID); !known && e.cache.Scope.Covers(event.Namespace) {
				e.store.Record(event)
			}
		}
		return 0, nil
	}).Add(true)
}

// ReadsMirror reports whether lists come from the mirror just now.
func (e *Engine) ReadsMirror() bool {
	return e.client != nil && mirror.RouteOf(mirror.Read, e.client.Link.State()) == mirror.MirrorOnly
}

// awaitLiveObjects holds a console's plan back until the first lists have replaced what the mirror had.
func (e *Engine) awaitLiveObjects(ctx context.Context) error {
	if !e.settings.Process.ShowsMirror {
		return nil
	}
	return worker.Every(20*time.Millisecond).Poll(ctx, func() error {
		if e.cache.Pods().View().Mirrored() || e.cache.StatefulSets().View().Mirrored() {
			return worker.Waiting("the pods are being listed")
		}
		return nil
	})
}

// proposeQueuedRecover plans from what was last seen.
func (e *Engine) proposeQueuedRecover(ctx context.Context, request chaos.RecoverRequest) (*runner.Proposal, error) {
	if !e.settings.Process.StaysUp {
		e.cache.SetLoadPolicy(kube.LoadOffline)
		e.Watch("chaos", "operations")
		if err := e.Settle(ctx); err != nil {
			return nil, err
		}
	}
	return e.systems.recoverer.ProposeQueuedRecover(request)
}

// SendQueued sends the recovers that an earlier run had to queue, and says what became of each.
// The console and --no-ui do so by themselves.
func (e *Engine) SendQueued(ctx context.Context) []string {
	if e.client == nil {
		return nil
	}
	return e.systems.recoverer.SendQueued(ctx)
}

// Serve answers as a Kubernetes API server on a loopback port until ctx ends. ready gets a
// kubeconfig that leads there.
func (e *Engine) Serve(ctx context.Context, port int, ready func(address string, kubeconfig []byte) error) error {
	config := serve.Config{Client: e.client, Mirror: e.mirror, Log: e.log, Port: port, Namespace: e.cache.Scope.Home}
	if namespaces := e.cache.Scope.Namespaces; len(namespaces) > 0 {
		config.Namespace = namespaces[0]
	}
	return serve.Run(ctx, config, ready)
}

// Describe gives an object as lines of YAML, less all that may hold a secret.
func (e *Engine) Describe(ctx context.Context, ref state.Ref) ([]string, error) {
	object, asOf, err := e.mirror.Fetch(ctx, e.client, kube.ResourceOf(ref.Kind), state.Name{Namespace: ref.Namespace, Name: ref.Name})
	if err != nil {
		return nil, kube.ReadError(err, ref, state.Ballast("get roles"))
	}
	kube.Redact(object)
	// sigs.k8s.io/yaml would fail on an object that holds a control character.
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(object.Object); err != nil {
		return nil, err
	}
	lines := strings.Split(strings.TrimRight(text.String(), "\n"), "\n")
	for i, line := range lines {
		rest := strings.TrimLeft(line, " ")
		lines[i] = line[:len(line)-len(rest)] + state.Sanitize(rest)
	}
	if !asOf.IsZero() {
		lines = slices.Insert(lines, 0, "# From the mirror, "+state.FormatDuration(time.Since(asOf))+" old. It keeps only some fields.")
	}
	return lines, nil
}
