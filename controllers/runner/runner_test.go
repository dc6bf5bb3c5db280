//go:build integration

package runner

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/ballast-ops/ballast/internal/confirmed"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestMain(m *testing.M) { os.Exit(sandboxtest.Main(m)) }

// process is a manager whose one runner stores a checkpoint and then waits to be told how to end.
type process struct {
	*Runner
	t         *testing.T
	namespace string
	entered   atomic.Int32
	end       chan error
	progress  atomic.Value
}

func newProcess(t *testing.T, config *rest.Config, namespace, stateDir string) *process {
	log := slog.New(slog.DiscardHandler)
	client, err := kube.Connect(&kube.Target{Config: config}, false, log)
	if err != nil {
		t.Fatal(err)
	}
	workers, store := worker.NewGroup(log), state.NewStore(state.Status{})
	t.Cleanup(func() { workers.Stop(10 * time.Second) })
	workers.Go("link", func(ctx context.Context) { client.Link.Run(ctx, store.SetLink) })
	p := &process{t: t, namespace: namespace, end: make(chan error, 1), Runner: New(Config{
		Client: client, Cache: kube.NewCache(client, kube.Scope{Namespaces: []string{namespace}}, workers, store.SetSource),
		Locker: kube.NewLocker(client), Store: store, Workers: workers, Confirmed: confirmed.Open(stateDir, log), Log: log, StateDir: stateDir,
	})}
	Register(p.Runner, "wait", p.wait)
	return p
}

func (p *process) wait(ctx context.Context, run *Run, plan string) (outcome state.Outcome, err error) {
	entries := 0
	if err := run.Checkpoint(&entries); err != nil {
		return outcome, err
	}
	if err := run.Reach(ctx, Step{Name: "waiting", Critical: plan == "critical", Checkpoint: entries + 1}); err != nil {
		return outcome, err
	}
	run.Progress(state.Progress{Done: 1, Total: 2})
	p.entered.Add(1)
	select {
	case err = <-p.end:
	case <-run.Cancelled():
		err = ErrCancelled
	case <-ctx.Done():
		err = ctx.Err()
	}
	return state.Outcome{Message: fmt.Sprintf("%s on entry %d", plan, entries+1)}, err
}

func first(t *testing.T) *process {
	t.Parallel()
	return newProcess(t, sandboxtest.Shared(t).RESTConfig(), sandboxtest.Namespace(t), t.TempDir())
}

func (p *process) another(stateDir string) *process {
	return newProcess(p.t, sandboxtest.Shared(p.t).RESTConfig(), p.namespace, stateDir)
}

func (p *process) report(progress state.Progress) { p.progress.Store(progress.String()) }

func (p *process) spec(command string) Operation {
	request := state.Ballast(command).On(state.Ref{Kind: state.KindStatefulSet, Namespace: p.namespace, Name: "db"})
	return Operation{Kind: "wait", System: "test", Request: request, Workloads: []string{"db"}, Plan: command}
}

func told(outcome state.Outcome, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	return outcome.Message
}

func (p *process) start(ctx context.Context, command string) <-chan string {
	result := make(chan string, 1)
	go func() { result <- told(p.Runner.start(ctx, p.spec(command), p.report)) }()
	return result
}

func (p *process) await(what string, holds func() bool) {
	p.t.Helper()
	sandboxtest.Eventually(p.t, what, func() error {
		if !holds() {
			return errors.New("not yet")
		}
		return nil
	})
}

func (p *process) awaitEntry() { p.await("the runner", func() bool { return p.entered.Load() > 0 }) }

func (p *process) want(got, text string) {
	p.t.Helper()
	if !strings.Contains(got, text) {
		p.t.Fatalf("got %q, want %q", got, text)
	}
}

// newest reads the newest journal by its name, as resume and cancel do.
func (p *process) newest() *Journal {
	p.t.Helper()
	journals, err := p.List(p.t.Context(), p.namespace)
	if err != nil || len(journals) == 0 {
		p.t.Fatalf("%d journals, %v", len(journals), err)
	}
	journal, err := p.Get(p.t.Context(), journals[0].Name)
	if err != nil {
		p.t.Fatal(err)
	}
	return journal
}

func (p *process) leaveInterrupted(cause error) {
	ctx, stop := context.WithCancelCause(p.t.Context())
	result := p.start(ctx, "work")
	p.awaitEntry()
	stop(cause)
	p.want(<-result, "ballast resume "+p.newest().Name.Name)
}

func TestResumeByNameGoesOnFromTheCheckpoint(t *testing.T) {
	a := first(t)
	a.leaveInterrupted(state.ErrStoppedByUser)
	b := a.another(t.TempDir())
	b.want(<-b.start(t.Context(), "other"), "is unfinished; finish it with `ballast resume")
	b.end <- nil
	b.want(told(b.Continue(t.Context(), b.newest(), b.report)), "work on entry 2")
	b.want(string(b.newest().State), "done")
	if _, err := b.Get(t.Context(), state.Name{Namespace: b.namespace, Name: "nope"}); !state.IsRefusal(err) {
		t.Errorf("an unknown name gives %v", err)
	}
}

func TestTheTimelineSaysWhoResumed(t *testing.T) {
	a := first(t)
	a.leaveInterrupted(state.ErrStoppedByUser)
	b := a.another(t.TempDir())
	b.end <- nil
	b.want(told(b.Continue(t.Context(), b.newest(), b.report)), "work on entry 2")
	reader := a.another(t.TempDir())
	reader.Watch(ResumeNone)
	reader.await("the start, the resume and the end", func() bool { return len(reader.Store.Timeline.All()) == 3 })
	reader.want(reader.Store.Timeline.All()[1].Text, kube.Person()+" resumed: work sts/db")
}

func TestCancelReachesTheProcessAtWork(t *testing.T) {
	a := first(t)
	result := a.start(t.Context(), "work")
	a.awaitEntry()
	b := a.another(t.TempDir())
	b.want(told(b.Cancel(t.Context(), b.newest(), b.report)), "was cancelled")
	a.want(<-result, "was cancelled")
	a.want(fmt.Sprint(b.newest().State, b.entered.Load()), "cancelled0")
}

func TestCancelEntersTheRunnerOfAnInterruptedOperation(t *testing.T) {
	a := first(t)
	a.leaveInterrupted(state.ErrStoppedByUser)
	b := a.another(t.TempDir())
	b.want(told(b.Cancel(t.Context(), b.newest(), b.report)), "was cancelled")
	b.want(fmt.Sprint(b.newest().State, b.entered.Load()), "cancelled1")
}

func TestALiveHolderIsWatchedOrNamed(t *testing.T) {
	a := first(t)
	working := a.start(t.Context(), "work")
	a.awaitEntry()
	b := a.another(t.TempDir())
	b.want(<-b.start(t.Context(), "other"), fmt.Sprintf("pid %d holds the lock for %s", os.Getpid(), a.newest().Name.Name))
	watching := b.start(t.Context(), "work")
	b.await("the holder's progress", func() bool { return strings.HasPrefix(fmt.Sprint(b.progress.Load()), "1/2  held by") })
	a.end <- nil
	a.want(<-working, "work on entry 1")
	b.want(<-watching, "work on entry 1")
	b.want(fmt.Sprint(b.entered.Load()), "0")
}

func TestASilentHolderStopsBeforeItsLeaseIsTaken(t *testing.T) {
	b := first(t)
	proxy := sandboxtest.NewProxy(t, sandboxtest.Shared(t).RESTConfig())
	a := newProcess(t, proxy.RESTConfig(), b.namespace, t.TempDir())
	lost := a.start(t.Context(), "work")
	a.awaitEntry()
	run := a.local(b.newest().Name)
	proxy.Freeze()

	taking := b.start(t.Context(), "work")
	b.awaitEntry()
	if run.Held() == nil {
		t.Fatal("both processes think that they hold the lock")
	}
	b.end <- nil
	b.want(<-taking, "work on entry 2")
	proxy.Mend()
	a.want(<-lost, "work on entry 2")
}

func TestAnErrorInACriticalStepLeavesTheOperationOpen(t *testing.T) {
	a := first(t)
	a.end <- errors.New("boom")
	a.want(<-a.start(t.Context(), "plain"), "boom")
	a.want(string(a.newest().State), "failed")
	a.end <- errors.New("boom")
	a.want(<-a.start(t.Context(), "critical"), "which must not stay half done: boom")
	if _, err := a.TryLock(t.Context(), a.namespace, []string{"db"}, "reconciling"); !errors.As(err, new(*kube.HeldError)) {
		t.Errorf("a reconciler gets %v", err)
	}
}

func TestAJournalOfANewerVersionIsNeitherRunNorPassedOver(t *testing.T) {
	a := first(t)
	maps := a.Client.CoreV1().ConfigMaps(a.namespace)
	store := func(name, text string) {
		if _, err := maps.Create(t.Context(), &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: journalPrefix + name, Labels: map[string]string{state.JournalLabel: "wait"}}, Data: map[string]string{state.JournalKey: text},
		}, metav1.CreateOptions{}); err != nil {
			t.Fatal(err)
		}
	}
	store("finished", `{"version":2,"workloads":["db"],"state":"done"}`)
	store("elsewhere", `{"version":2,"workloads":["other"],"state":"running"}`)
	a.end <- nil
	a.want(<-a.start(t.Context(), "work"), "work on entry 1")

	store("future", `{"version":2,"workloads":["db"],"state":"running","plan":7,"target":"new shape"}`)
	_, err := a.Get(t.Context(), state.Name{Namespace: a.namespace, Name: "future"})
	a.want(fmt.Sprint(err), "newer ballast (format 2)")
	a.end <- nil
	a.want(<-a.start(t.Context(), "work"), "newer ballast (format 2)")
}

func TestOnlyOldFinishedJournalsArePruned(t *testing.T) {
	a := first(t)
	open := a.spec("open")
	open.Workloads = []string{"other"}
	a.end <- Unfinished(errors.New("half done"))
	a.want(told(a.Runner.start(t.Context(), open, a.report)), "half done")
	for i := range finishedKept + 3 {
		a.end <- nil
		a.want(<-a.start(t.Context(), fmt.Sprint("work ", i)), "on entry 1")
	}
	journals, err := a.List(t.Context(), a.namespace)
	if err != nil || len(journals) != finishedKept+1 || journals[finishedKept-1].Command != "work 3 sts/db" || journals[finishedKept].Command != "open sts/db" {
		t.Fatalf("%d journals, %v", len(journals), err)
	}
}

func TestWhoContinuesAnInterruptedOperationUnasked(t *testing.T) {
	quit := errors.New("ballast stopped")
	for name, c := range map[string]struct {
		cause     error
		own       bool
		resumes   Resumes
		continues bool
	}{
		"its user's --no-ui":  {quit, true, ResumeOwn, true},
		"not a console":       {quit, true, ResumeOwnDrills, false},
		"not after Ctrl-C":    {state.ErrStoppedByUser, true, ResumeOwn, false},
		"not someone else's":  {quit, false, ResumeOwn, false},
		"not a look":          {quit, true, ResumeNone, false},
		"whoever is to adopt": {quit, false, ResumeAll, true},
	} {
		t.Run(name, func(t *testing.T) {
			a := first(t)
			a.leaveInterrupted(c.cause)
			stateDir := t.TempDir()
			if c.own {
				stateDir = a.StateDir
			}
			b := a.another(stateDir)
			b.end <- nil
			b.Watch(c.resumes)
			if c.continues {
				b.await("the operation to end", func() bool { return b.newest().State == state.Done })
				return
			}
			if err := errors.Join(b.Cache.WaitSynced(t.Context()), b.Workers.Idle(t.Context())); err != nil {
				t.Fatal(err)
			}
			b.want(string(b.Store.Operations.All()[0].State), "interrupted")
			// Stopping waits for any continuation, which would have listed itself first.
			b.Workers.Stop(time.Minute)
			if b.entered.Load() > 0 || b.Confirmed.Has(b.newest().confirmedID()) && !c.own {
				t.Error("it was continued")
			}
		})
	}
}
