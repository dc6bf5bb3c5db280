package volumes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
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
	// maxTimeouts is how many timeouts in a row show that no kubelet answers.
	maxTimeouts = 8
)

type diskUsage struct{ used, total int64 }

type nodeFigures struct {
	read   time.Time
	claims map[state.Name]diskUsage
}

// usage asks the kubelets of the nodes that mount PVCs how full those are. It needs a
// cluster-wide permission, so without an answer there are simply no figures.
type usage struct {
	*Controller
	changed func(claim state.Name)
	// atOnce makes a command's first request to each node; paced makes all the others.
	atOnce *worker.Queue[string]
	paced  *worker.Queue[struct{}]

	mu      sync.Mutex
	pace    pace
	figures map[string]nodeFigures
	// timeouts counts the timeouts in a row.
	timeouts       int
	suspendedUntil time.Time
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

func (u *usage) suspended() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return time.Now().Before(u.suspendedUntil)
}

// of gives a PVC's figures, and has its node asked from now on.
func (u *usage) of(node string, claim state.Name) (used, total int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if _, known := u.pace.asked[node]; !known {
		u.pace.asked[node] = time.Time{}
		if u.atOnce != nil {
			u.pace.note(node, time.Now())
			u.atOnce.Add(node)
		}
		u.wake()
	}
	figures := u.figures[node].claims[claim]
	return figures.used, figures.total
}

func (u *usage) readFirst(ctx context.Context, node string) (time.Duration, error) {
	if !u.suspended() {
		u.read(ctx, node, commandTimeout)
	}
	return 0, nil
}

func (u *usage) readNext(ctx context.Context, _ struct{}) (again time.Duration, _ error) {
	if !u.wanted() || u.suspended() || u.Client.Link.State().State == state.Offline {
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

// replace needs mu. With nil PVCs it drops the node's figures.
func (u *usage) replace(node string, claims map[state.Name]diskUsage) {
	for _, affected := range []map[state.Name]diskUsage{u.figures[node].claims, claims} {
		for name := range affected {
			u.changed(name)
		}
	}
	delete(u.figures, node)
	if claims != nil {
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
	u.timeouts++
	if !errors.Is(err, context.DeadlineExceeded) {
		u.timeouts = 0
	}
	if apierrors.IsForbidden(err) || u.timeouts >= maxTimeouts {
		u.suspendedUntil, u.timeouts = time.Now().Add(usageLife), 0
	}
}

func (u *usage) ask(ctx context.Context, node string, timeout time.Duration) (map[state.Name]diskUsage, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	text, err := u.Client.CoreV1().RESTClient().Get().Resource("nodes").Name(node).SubResource("proxy").Suffix("stats", "summary").
		SetHeader("Accept", "application/json").MaxRetries(0).DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	return parseSummary(text)
}

func parseSummary(text []byte) (map[state.Name]diskUsage, error) {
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
	claims := map[state.Name]diskUsage{}
	for _, pod := range summary.Pods {
		for _, volume := range pod.Volumes {
			// As df does, leave out the blocks reserved for root: a database finds the disk full without them.
			total := volume.Capacity
			if volume.Available != nil {
				total = volume.Used + *volume.Available
			}
			if volume.Claim.Name != "" && total > 0 {
				claims[volume.Claim] = diskUsage{volume.Used, total}
			}
		}
	}
	return claims, nil
}

const (
	// A kubelet's summary covers all its pods and shares the link with the watches, so the gaps
	// between requests are fixed, whatever the number of nodes.
	firstGap  = time.Second
	repeatGap = 10 * time.Second
	// nodeInterval is the least time between two requests to one node.
	nodeInterval = 30 * time.Second
)

// pace says which kubelet to ask next, and when. Gaps count from the end of a request, so a slow
// link gets fewer.
type pace struct {
	// asked is zero for a node that is waiting for its first request.
	asked map[string]time.Time
	last  time.Time
}

// next gives the node that has waited longest, or none if none is known.
func (p *pace) next() (node string, due time.Time) {
	var oldest time.Time
	for name, at := range p.asked {
		if node == "" || cmp.Or(at.Compare(oldest), cmp.Compare(name, node)) < 0 {
			node, oldest = name, at
		}
	}
	if oldest.IsZero() {
		return node, p.last.Add(firstGap)
	}
	return node, slices.MaxFunc([]time.Time{p.last.Add(repeatGap), oldest.Add(nodeInterval)}, time.Time.Compare)
}

func (p *pace) note(node string, now time.Time) { p.asked[node], p.last = now, now }
