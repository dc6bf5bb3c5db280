// Package health keeps asking the databases how they are, and Kubernetes why a member is down. It
// only reads. Redis has a watch of its own, which also fills its view.
package health

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	// askers bounds how many databases are asked at once.
	askers = 24
	// askEvery is the pause between two questions to a database, for up to membersAtFullRate members.
	askEvery          = time.Second
	membersAtFullRate = 150
	// minPause keeps a storm of pod changes from becoming a storm of questions.
	minPause = 200 * time.Millisecond
)

// Config is what the controller works with.
type Config struct {
	Client    *kube.Client
	Cache     *kube.Cache
	Store     *state.Store
	Workers   *worker.Group
	Workloads *workload.Reader
	// Drivers are asked in order.
	Drivers []workload.Driver
	// ReadsSecrets is false where no Secret may be read, not even to mask it.
	ReadsSecrets bool
}

// Controller publishes state.Database and state.Diagnosis.
type Controller struct {
	Config

	mu        sync.Mutex
	databases *worker.Queue[state.Name]
	diagnoses *worker.Queue[state.Ref]
	known     map[state.Name]*asked
	members   int
	// focus is the workload that someone is looking at.
	focus []state.Name
}

type asked struct {
	at      time.Time
	members int
	overdue worker.Overdue
}

// New starts nothing.
func New(config Config) *Controller {
	return &Controller{Config: config, known: map[state.Name]*asked{}}
}

// WatchDatabases starts asking.
func (c *Controller) WatchDatabases() {
	c.mu.Lock()
	c.databases = worker.NewQueue(c.Workers, "databases", askers, c.ask)
	c.mu.Unlock()
	c.Workloads.Pods() // its index has to hear of a pod first
	c.Cache.Pods().OnChange(func(before, after *corev1.Pod) {
		pod := cmp.Or(after, before)
		if slices.ContainsFunc(c.Drivers, func(d workload.Driver) bool { return d.Detect([]*corev1.Pod{pod}) }) {
			c.expect(c.Workloads.GroupOf(pod))
		}
	})
	for _, driver := range c.Drivers {
		if declarer, declares := driver.(workload.Declarer); declares {
			declarer.OnDeclared(c.expect)
		}
	}
	c.Cache.Pods().OnState(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		for name := range c.known {
			c.databases.Add(name)
		}
	})
}

// expect publishes a placeholder first, so that the header never says "no problems" before the first answer.
func (c *Controller) expect(name state.Name) {
	if name.Name == "" {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known[name] == nil {
		c.known[name] = &asked{}
		c.Store.Databases.Put(state.Database{ID: idOf(name), Namespace: name.Namespace, Name: name.Name, Parts: []state.Name{name}, Pending: true})
	}
	c.databases.Add(name)
}

func idOf(name state.Name) string { return "asked/" + name.String() }

// Focus says which workloads someone is looking at. They are asked at the full rate, and their logs are read.
func (c *Controller) Focus(workloads []state.Name) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.Equal(c.focus, workloads) {
		return
	}
	c.focus = workloads
	for _, name := range workloads {
		if c.known[name] != nil {
			c.databases.Add(name)
		}
		for _, diagnosis := range c.Store.Diagnoses.Of(name) {
			c.diagnoses.Add(diagnosis.Object)
		}
	}
}

func (c *Controller) focused(name state.Name) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Contains(c.focus, name)
}

func (c *Controller) driverOf(name state.Name) workload.Driver {
	pods := c.Workloads.Pods().Get(name)
	return lo.FindOrElse(c.Drivers, nil, func(driver workload.Driver) bool {
		declarer, declares := driver.(workload.Declarer)
		return driver.Detect(pods) || declares && declarer.Declares(name)
	})
}

// ask leaves the last answer in place while the link is down. The header says how old that is.
func (c *Controller) ask(ctx context.Context, name state.Name) (time.Duration, error) {
	c.mu.Lock()
	last := lo.FromPtr(c.known[name])
	c.mu.Unlock()
	if wait := minPause - time.Since(last.at); wait > 0 {
		return wait, nil
	}
	// A first list is still coming in, and may lack some of the pods. Its end asks again.
	if !c.Cache.Pods().Live(name.Namespace) {
		return 0, nil
	}
	var w *workload.Workload
	var err error
	began := time.Now()
	if driver := c.driverOf(name); driver != nil {
		last.overdue.Time(func() { w, err = c.Workloads.Ask(ctx, driver, name) }, func() { c.showOverdue(name) })
	}
	silent := w != nil && slices.ContainsFunc(w.Members, func(m workload.Member) bool { return m.Down == workload.NoAnswer || m.Unread != nil })
	// A question also times out while this process is stopped.
	if err != nil || c.Workers.SleptSince(began) || silent && !c.Client.Link.Answers(ctx) {
		return askEvery, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.members -= last.members
	if w == nil {
		delete(c.known, name)
		c.Store.Databases.Delete(idOf(name))
		return 0, nil
	}
	database := w.Describe()
	database.ID = idOf(name)
	before, _ := c.Store.Databases.Get(database.ID)
	database.DateSilences(before, began)
	c.Store.Databases.Put(database)
	c.known[name] = &asked{time.Now(), len(w.Members), last.overdue}
	if c.members += len(w.Members); slices.Contains(c.focus, name) {
		return askEvery, nil
	}
	return askEvery * time.Duration(1+(c.members-1)/membersAtFullRate), nil
}

func (c *Controller) showOverdue(name state.Name) {
	if database, shown := c.Store.Databases.Get(idOf(name)); shown {
		database.Overdue = true
		c.Store.Databases.Put(database)
	}
}
