package volumes

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	// A command waits for its figures, so it asks several kubelets at once and gives each little time.
	commandWorkers = 8
	commandTimeout = 3 * time.Second
	pacedTimeout   = 15 * time.Second
	// usageLife is how long figures outlast the asking for them, and how long a refusal is remembered.
	usageLife = 5 * time.Minute
	// mostSilent is how many timeouts in a row show that no kubelet answers.
	mostSilent = 8
)

type fill struct{ used, total int64 }

type nodeFigures struct {
	read   time.Time
	claims map[state.Name]fill
}

// usage asks the kubelets of the nodes that mount claims how full those are. It needs a
// cluster-wide right, so without an answer there are simply no figures.
type usage struct {
	*Controller
	changed func(claim state.Name)
	// atOnce makes a command's first request to each node; paced makes all the others.
	atOnce *worker.Queue[string]
	paced  *worker.Queue[struct{}]

	mu      sync.Mutex
	pace    pace
	figures map[string]nodeFigures
	// silent counts the timeouts in a row.
	silent    int
	restUntil time.Time
}

func newUsage(s *Controller, changed func(state.Name)) *usage {
	u := &usage{Controller: s, changed: changed, pace: pace{asked: map[string]time.Time{}}, figures: map[string]nodeFigures{}}
	u.paced = worker.NewQueue(s.Workers, "volume usage", 1, u.readNext)
	if !s.Process.Writes {
		u.atOnce = worker.NewQueue(s.Workers, "first volume usage", commandWorkers, u.readFirst)
	}
	return u
}

func (u *usage) wanted() bool { return u.viewed.Load() || u.atOnce != nil }
func (u *usage) wake()        { u.paced.Add(struct{}{}) }

func (u *usage) resting() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return time.Now().Before(u.restUntil)
}

// of gives a claim's figures, and has its node asked from now on.
func (u *usage) of(node string, claim state.Name) (used, total int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if _, known := u.pace.asked[node]; !known {
		if u.pace.asked[node] = (time.Time{}); u.atOnce != nil {
			u.pace.note(node, time.Now())
			u.atOnce.Add(node)
		}
		u.wake()
	}
	figures := u.figures[node].claims[claim]
	return figures.used, figures.total
}

func (u *usage) readFirst(ctx context.Context, node string) (time.Duration, error) {
	if !u.resting() {
		u.read(ctx, node, commandTimeout)
	}
	return 0, nil
}

func (u *usage) readNext(ctx context.Context, _ struct{}) (again time.Duration, _ error) {
	if !u.wanted() || u.resting() || u.Client.Link.State().State == state.Offline {
		if left := u.expire(); left == 0 && !u.wanted() {
			return 0, nil
		}
		return repeatGap, nil
	}
	u.mu.Lock()
	node, due := u.pace.next()
	u.mu.Unlock()
	if node == "" {
		return 0, nil
	} else if wait := time.Until(due); wait > 0 {
		return wait, nil
	}
	u.read(ctx, node, pacedTimeout)
	return firstGap, nil
}

// expire drops old figures while none can be read. Their nodes are then asked as for the first time.
func (u *usage) expire() (left int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for node, figures := range u.figures {
		if time.Since(figures.read) > usageLife {
			u.replace(node, nil)
			u.pace.asked[node] = time.Time{}
		}
	}
	return len(u.figures)
}

// replace needs mu. With nil claims it drops the node's figures.
func (u *usage) replace(node string, claims map[state.Name]fill) {
	for _, affected := range []map[state.Name]fill{u.figures[node].claims, claims} {
		for name := range affected {
			u.changed(name)
		}
	}
	if delete(u.figures, node); claims != nil {
		u.figures[node] = nodeFigures{time.Now(), claims}
	}
}

func (u *usage) read(ctx context.Context, node string, timeout time.Duration) {
	claims, err := u.ask(ctx, node, timeout)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.pace.note(node, time.Now())
	last, answeredBefore := u.figures[node]
	if answeredBefore && apierrors.IsNotFound(err) {
		delete(u.pace.asked, node) // it has left the cluster, and would slow every round
		u.replace(node, nil)
	} else if err == nil || time.Since(last.read) > usageLife {
		u.replace(node, claims)
	}
	if u.silent++; !errors.Is(err, context.DeadlineExceeded) {
		u.silent = 0
	}
	if apierrors.IsForbidden(err) || u.silent >= mostSilent {
		u.restUntil, u.silent = time.Now().Add(usageLife), 0
	}
}

func (u *usage) ask(ctx context.Context, node string, timeout time.Duration) (map[state.Name]fill, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	text, err := u.Client.CoreV1().RESTClient().Get().Resource("nodes").Name(node).SubResource("proxy").Suffix("stats", "summary").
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
