package timeline

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

const (
	// beatEvery is how often a quiet namespace's record says that it is still watched.
	beatEvery = time.Minute
	maxUnsent = 2000
	lastWrite = 3 * time.Second
)

// publisher leaves what this process sees in the cluster. Several may write one record.
type publisher struct {
	Config

	mu     sync.Mutex
	unsent map[string][]state.Event

	// The rest belongs to run.
	namespaces map[string]*published
	looked     time.Time
}

type published struct {
	// watched ends with the span that is open, if one is.
	watched []state.Span
	open    bool
	// written is when its record was last tried, and failure why that failed.
	written time.Time
	failure string
}

// Publish writes the records of the namespaces that have a database, until the workers stop.
func Publish(config Config) {
	p := &publisher{Config: config, unsent: map[string][]state.Event{}, namespaces: map[string]*published{}}
	p.Store.Timeline.OnChange(func(_, after *state.Event) {
		if after != nil && after.Namespace != "" && p.Store.Witnessed(*after) && !after.Shared {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.unsent[after.Namespace] = append(p.unsent[after.Namespace], *after)
		}
	})
	p.Workers.Go("publishing the timeline", p.run)
}

func (p *publisher) run(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for round := 0; ; round++ {
		select {
		case <-ticker.C:
			p.look(round%10 == 0 || len(p.namespaces) == 0)
			p.writeDue(ctx, beatEvery)
		case <-ctx.Done():
			last, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWrite)
			defer cancel()
			p.look(false)
			p.writeDue(last, 0)
			return
		}
	}
}

// look moves on the spans of the namespaces that are being followed.
func (p *publisher) look(discover bool) {
	if discover {
		for w := range p.Store.Workloads.Each {
			if p.namespaces[w.Namespace] == nil && w.Desired > 0 {
				p.namespaces[w.Namespace] = &published{}
			}
		}
	}
	now, status := time.Now().Round(0), p.Store.Status()
	slept := p.Workers.SleptSince(p.looked)
	for namespace, n := range p.namespaces {
		switch watches := status.Watches(namespace); {
		case n.open && status.Link.State != state.Online:
			// What followed the server's last word was not seen.
			open := &n.watched[len(n.watched)-1]
			open.Until, n.open = lo.Latest(open.From, lo.Earliest(open.Until, p.Client.Link.LastHeard())), false
		case watches && n.open && !slept:
			n.watched[len(n.watched)-1].Until = now
		case watches:
			n.watched, n.open = append(n.watched, state.Span{From: now, Until: now}), true
		default:
			n.open = false
		}
	}
	p.looked = now
}

func (p *publisher) writeDue(ctx context.Context, beat time.Duration) {
	p.mu.Lock()
	unsent := p.unsent
	p.unsent = map[string][]state.Event{}
	p.mu.Unlock()
	// Many namespaces take several rounds, so that the looking goes on.
	began := time.Now()
	for namespace, n := range p.namespaces {
		due := len(unsent[namespace]) > 0 && (n.failure == "" || time.Since(n.written) > 10*time.Second) || n.open && time.Since(n.written) >= beat
		if !due || p.Client.Link.State().State != state.Online || beat > 0 && time.Since(began) > time.Second {
			continue
		}
		err := p.write(ctx, namespace, unsent[namespace], n.watched)
		if n.written = time.Now(); err == nil {
			n.failure, unsent[namespace], n.watched = "", nil, lo.Subset(n.watched, -1, 1)
		} else if why := kube.Briefly(err); why != n.failure {
			n.failure = why
			p.Log.Warn("the team's timeline is not written", "namespace", namespace, "reason", why)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for namespace, events := range unsent {
		if events = append(events, p.unsent[namespace]...); len(events) > maxUnsent {
			// A time of which events are lost was not watched.
			events = events[len(events)-maxUnsent:]
			if n := p.namespaces[namespace]; n != nil {
				n.watched, n.open = nil, false
			}
		}
		p.unsent[namespace] = events
	}
}

func (p *publisher) write(ctx context.Context, namespace string, events []state.Event, watched []state.Span) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	client := p.Client.CoreV1().ConfigMaps(namespace)
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	return retry.OnError(retry.DefaultBackoff, raced, func() error {
		stored, err := client.Get(ctx, recordName, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			stored = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: recordName, Labels: map[string]string{recordLabel: "true"}}}
		} else if err != nil {
			return err
		}
		// One that is damaged begins anew.
		r, err := decode(stored)
		if errors.Is(err, errNewer) {
			return err
		}
		if stored.Data = map[string]string{recordKey: string(r.merge(events, watched, time.Now()))}; stored.ResourceVersion == "" {
			_, err = client.Create(ctx, stored, metav1.CreateOptions{FieldManager: kube.FieldManager})
			return err
		}
		patch := lo.Must(json.Marshal(map[string]any{"metadata": map[string]string{"resourceVersion": stored.ResourceVersion}, "data": stored.Data}))
		_, err = client.Patch(ctx, recordName, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
		return err
	})
}
