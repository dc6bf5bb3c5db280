package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// Resumes says which interrupted operations a process continues unasked.
type Resumes int

// The choices.
const (
	ResumeNone Resumes = iota
	// ResumeOwnDrills only ends faults that this user began: a drill goes on to undo its fault.
	ResumeOwnDrills
	ResumeOwn
	ResumeAll
)

// lister turns journals into rows and timeline entries.
type lister struct {
	*Runner
	journals *kube.Informer[*corev1.ConfigMap]
	resumes  Resumes
	// resumed holds the operations taken up here, so that one which keeps failing is tried once.
	resumed sync.Map
}

// Watch publishes operations as rows, and continues those that resumes names.
func (m *Runner) Watch(resumes Resumes) {
	l := &lister{Runner: m, resumes: resumes}
	if m.Cache != nil {
		l.journals = m.informer()
	}
	rows := worker.NewQueue(m.Workers, "operations", 1, l.publish)
	m.mu.Lock()
	m.rows = rows
	m.mu.Unlock()

	local, _ := m.folder.list(m.Workers.Context(), "") // an unreadable folder is reported by the first write to it
	for _, journal := range local {
		rows.Add(journal.Name)
	}
	if l.journals == nil {
		return
	}
	refreshAll := func(namespace string) {
		for _, stored := range l.journals.View().List(namespace) {
			rows.Add(journalName(stored))
		}
	}
	l.journals.OnChange(func(before, after *corev1.ConfigMap) { rows.Add(journalName(cmp.Or(after, before))) })
	l.journals.OnState(func() { refreshAll("") })
	m.Cache.Locks().OnState(func() { refreshAll("") })
	m.Cache.Locks().OnChange(func(before, after *coordinationv1.Lease) { refreshAll(cmp.Or(after, before).Namespace) })
}

func (m *Runner) informer() *kube.Informer[*corev1.ConfigMap] {
	return kube.Watch(m.Cache, kube.Resource[*corev1.ConfigMap]{
		GroupVersionResource: corev1.SchemeGroupVersion.WithResource("configmaps"), LabelSelector: state.JournalLabel,
		Client: kube.Reader(m.Client.CoreV1().ConfigMaps),
	})
}

// OnJournal calls handle for each journal in the cluster and then for each change, with nil for
// one that is gone or unreadable. handle must not block.
func (m *Runner) OnJournal(handle func(state.Name, *Journal)) {
	m.informer().OnChange(func(before, after *corev1.ConfigMap) {
		var journal *Journal
		if after != nil {
			journal, _ = fromConfigMap(after) // its row reports the damage
		}
		handle(journalName(cmp.Or(after, before)), journal)
	})
}

func (m *Runner) refresh(name state.Name) {
	m.mu.Lock()
	rows := m.rows
	m.mu.Unlock()
	if rows != nil {
		rows.Add(name)
	}
}

// leasesAsOf keeps a Lease whose renewals cannot be seen from seeming to have lapsed.
func (l *lister) leasesAsOf() time.Time {
	if asOf := (state.Status{Sources: l.Store.Status().UnsyncedSources("leases")}).AsOf(); !asOf.IsZero() {
		return asOf
	}
	return time.Now()
}

func (l *lister) read(ctx context.Context, name state.Name) (journal *Journal, holder string, err error) {
	if run := l.local(name); run != nil {
		current := run.Journal()
		return &current, "this process", nil
	}
	if name.Namespace == "" {
		if journal, err = l.folder.get(ctx, name); err == nil {
			holder = l.folder.workedBy(journal)
		}
		return journal, holder, err
	}
	stored, found := l.journals.View().Get(name.Namespace, journalPrefix+name.Name)
	if !found {
		return nil, "", errNoJournal
	}
	if journal, err = fromConfigMap(stored); err == nil {
		if lease, held := l.leaseOf(journal); held {
			holder = holderOf(lease, journal, l.leasesAsOf())
		}
	}
	return journal, holder, err
}

func (l *lister) leaseOf(journal *Journal) (*coordinationv1.Lease, bool) {
	return l.Cache.Locks().View().Get(journal.Name.Namespace, lockName(journal.Workloads[0]))
}

// awaitsLease allows a moment for a Lease, which arrives by another watch than its journal. One that
// has arrived, and whose holder is dead, needs none.
func (l *lister) awaitsLease(journal *Journal) bool {
	if journal.Name.Namespace != "" {
		if lease, held := l.leaseOf(journal); held && journal.isPurpose(kube.DescribeLock(lease).Purpose) {
			return false
		}
	}
	return journal.State == state.Running && time.Since(journal.Updated).Abs() < 500*time.Millisecond
}

func (l *lister) publish(ctx context.Context, name state.Name) (time.Duration, error) {
	journal, holder, err := l.read(ctx, name)
	if errors.Is(err, errNoJournal) {
		l.Store.Operations.Delete(name.String())
		l.resumed.Delete(name)
		return 0, nil
	} else if err != nil {
		l.Store.Operations.Put(state.Operation{Namespace: name.Namespace, Name: name.Name, Kind: "unknown", State: state.Interrupted, Message: state.Sanitize(err.Error())})
		return 0, nil
	}
	row := rowOf(journal, holder)
	if row.State == state.Interrupted && l.awaitsLease(journal) {
		row.State = state.Running
	}
	l.Store.Operations.Put(row)
	l.record(row, journal)
	if row.State == state.Running {
		// A holder's death sends no event.
		return time.Second, nil
	}
	if row.State == state.Interrupted && l.shouldResume(journal) {
		l.Log.Info("continuing an interrupted operation", "operation", name.String(), "askedBy", journal.AskedBy)
		l.Workers.Go("resuming "+name.Name, func(ctx context.Context) {
			if err := l.resume(ctx, journal); err != nil {
				l.Log.Warn("the operation did not finish", "operation", name.String(), "error", err)
			}
		})
	}
	return 0, nil
}

func (l *lister) resume(ctx context.Context, journal *Journal) error {
	quiet := func(state.Progress) {}
	err := l.persist(ctx, quiet, func() error {
		_, err := l.Review(ctx, journal)
		if journal.Critical && kube.IsOutage(err) {
			return mustGoOn{err}
		}
		return err
	})
	if err == nil {
		_, err = l.Continue(ctx, journal, quiet)
	}
	return err
}

func (l *lister) shouldResume(journal *Journal) bool {
	namespace := journal.Name.Namespace
	live := namespace != "" && l.journals.Live(namespace) && l.Cache.Locks().Live(namespace)
	wanted := l.resumes >= ResumeOwn || l.resumes == ResumeOwnDrills && journal.System == state.SystemChaos
	if !live || !wanted || l.resumes != ResumeAll && !l.Confirmed.Has(journal.confirmedID()) {
		return false
	}
	_, tried := l.resumed.LoadOrStore(journal.Name, true)
	return !tried
}

func rowOf(journal *Journal, holder string) state.Operation {
	row := state.Operation{
		Namespace: journal.Name.Namespace, Name: journal.Name.Name, Kind: state.Sanitize(journal.Kind),
		Target: state.Sanitize(journal.Target.String()), Command: state.Sanitize(journal.Command), State: journal.State,
		Step: state.Sanitize(string(journal.Step)), Message: state.Sanitize(journal.Message), AskedBy: state.Sanitize(journal.AskedBy),
		Progress: journal.Progress, Started: journal.Started, Updated: journal.Updated, Report: journal.Report,
	}
	row.Progress.Detail, row.Progress.Unit = state.Sanitize(row.Progress.Detail), state.Sanitize(row.Progress.Unit)
	if !row.Finished() {
		row.State = state.Interrupted
		if holder != "" {
			row.State, row.Holder = state.Running, holder
		}
	}
	if row.Namespace != "" && journal.Target.Kind != state.KindNode {
		for _, workload := range journal.Workloads {
			row.Touches = append(row.Touches, state.Name{Namespace: row.Namespace, Name: state.Sanitize(workload)})
		}
	}
	return row
}

func (l *lister) record(row state.Operation, journal *Journal) {
	event := state.Event{
		ID: row.Key().ID + "/started", Time: row.Started, Namespace: row.Namespace, System: state.Sanitize(journal.System), Object: row.Target,
		Text: fmt.Sprintf("%s asked: %s", row.AskedBy, row.Command),
	}
	if len(row.Touches) > 0 {
		event.Workload = row.Touches[0].Name
	}
	l.Store.Record(event)
	for _, resumed := range journal.Resumed {
		event.ID, event.Time = fmt.Sprint(row.Key().ID, "/resumed/", resumed.Time.UnixNano()), resumed.Time
		event.Text = fmt.Sprintf("%s resumed: %s", resumed.By, row.Command)
		l.Store.Record(event)
	}
	if row.Finished() {
		event.ID, event.Time, event.Alarming = row.Key().ID+"/ended", row.Updated, row.State == state.Failed
		event.Text = fmt.Sprintf("%s %s: %s", row.Kind, row.State, row.Message)
		l.Store.Record(event)
	}
}
