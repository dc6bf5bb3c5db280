package volumes

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	usageWorkers = 8
	usageEvery   = 30 * time.Second
	// usagePerNode spreads the rounds out on a large cluster, which must not cost more requests.
	usagePerNode = 10 * time.Second
	usageTimeout = 3 * time.Second
	// usageLife is how long figures are shown after they were read, and a refusal is remembered.
	usageLife = 5 * time.Minute
)

type fill struct{ used, total int64 }

type nodeFigures struct {
	read   time.Time
	claims map[state.Name]fill
}

// usage asks the kubelets of the nodes that mount claims how full those are. It needs a
// cluster-wide right, so without an answer there are simply no figures.
type usage struct {
	*System
	changed func(claim state.Name)
	reads   *worker.Queue[string]

	mu    sync.Mutex
	nodes map[string]nodeFigures
	// silent counts the timeouts in a row.
	silent    int
	restUntil time.Time
}

func newUsage(s *System, changed func(state.Name)) *usage {
	u := &usage{System: s, changed: changed, nodes: map[string]nodeFigures{}}
	u.reads = worker.NewQueue(s.env.Workers, "volume usage", usageWorkers, u.read)
	return u
}

func (u *usage) wanted() bool { return u.viewed.Load() || u.env.Settings.Process == state.Looking }

// of gives a claim's figures, and has its node asked from now on.
func (u *usage) of(node string, claim state.Name) (used, total int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	figures, known := u.nodes[node]
	if !known {
		u.nodes[node] = figures
		u.reads.Add(node)
	}
	return figures.claims[claim].used, figures.claims[claim].total
}

func (u *usage) refreshAll() {
	u.mu.Lock()
	defer u.mu.Unlock()
	for node := range u.nodes {
		u.reads.Add(node)
	}
}

func (u *usage) read(ctx context.Context, node string) (again time.Duration, _ error) {
	u.mu.Lock()
	last, resting := u.nodes[node], time.Now().Before(u.restUntil)
	round := max(usageEvery, time.Duration(len(u.nodes))*usagePerNode)
	u.mu.Unlock()
	next := last
	if time.Since(last.read) > usageLife {
		next.claims = nil
	}
	if u.wanted() && !resting {
		claims, err := u.ask(ctx, node)
		if u.note(err); err == nil {
			next = nodeFigures{time.Now(), claims}
		}
	}
	u.mu.Lock()
	u.nodes[node] = next
	u.mu.Unlock()
	for _, claims := range []map[state.Name]fill{last.claims, next.claims} {
		for name := range claims {
			u.changed(name)
		}
	}
	if u.wanted() {
		// The spread keeps the nodes from coming due together.
		again = round + rand.N(round/2)
	} else if next.claims != nil {
		again = usageEvery
	}
	return again, nil
}

// note stops the asking for a while where it is forbidden, or where no kubelet answers.
func (u *usage) note(err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.silent++; !errors.Is(err, context.DeadlineExceeded) {
		u.silent = 0
	}
	if apierrors.IsForbidden(err) || u.silent >= usageWorkers {
		u.restUntil, u.silent = time.Now().Add(usageLife), 0
	}
}

func (u *usage) ask(ctx context.Context, node string) (map[state.Name]fill, error) {
	ctx, cancel := context.WithTimeout(ctx, usageTimeout)
	defer cancel()
	text, err := u.env.Client.CoreV1().RESTClient().Get().Resource("nodes").Name(node).SubResource("proxy").Suffix("stats", "summary").
		SetHeader("Accept", "application/json").MaxRetries(0).DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	return parseSummary(text)
}

func parseSummary(text []byte) (map[state.Name]fill, error) {
	var summary struct {
		Pods []struct {
			Volumes []struct {
				Claim     state.Name `json:"pvcRef"`
				Used      int64      `json:"usedBytes"`
				Available *int64     `json:"availableBytes"`
				Capacity  int64      `json:"capacityBytes"`
			} `json:"volume"`
		} `json:"pods"`
	}
	if err := json.Unmarshal(text, &summary); err != nil {
		return nil, err
	}
	claims := map[state.Name]fill{}
	for _, pod := range summary.Pods {
		for _, volume := range pod.Volumes {
			// As df does, leave out the blocks reserved for root: a database finds the disk full without them.
			total := volume.Capacity
			if volume.Available != nil {
				total = volume.Used + *volume.Available
			}
			if volume.Claim.Name != "" && total > 0 {
				claims[volume.Claim] = fill{volume.Used, total}
			}
		}
	}
	return claims, nil
}
