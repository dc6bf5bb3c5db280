package kube

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	// LeaseDuration is how long others must see a Lease unchanged before they take it.
	LeaseDuration = 12 * time.Second
	// A holder stops writing well before that.
	holdLimit         = 8 * time.Second
	renewEvery        = 2 * time.Second
	purposeAnnotation = "ballast.ops/purpose"
)

// ErrLockLost means that the Lease may have passed to another process.
var ErrLockLost = errors.New("the lock could not be renewed")

// HeldError says who has a lock.
type HeldError struct {
	Holder, Purpose string
	// Renewing is true once the holder has been seen alive.
	Renewing bool
}

func (e *HeldError) Error() string {
	return fmt.Sprintf("%s holds the lock for %s", e.Holder, e.Purpose)
}

// LockInfo is what a Lease says of its holder.
type LockInfo struct {
	Holder, Purpose string
	// Expires is by the holder's clock, so it is fit only for display.
	Expires time.Time
}

// DescribeLock reads a Lease. A holder known to be dead has expired.
func DescribeLock(lease *coordinationv1.Lease) LockInfo {
	identity := ptr.Deref(lease.Spec.HolderIdentity, "")
	info := LockInfo{Holder: holderName(identity), Purpose: state.Sanitize(lease.Annotations[purposeAnnotation])}
	if lease.Spec.RenewTime != nil && identity != "" && !knownDead(identity) {
		info.Expires = lease.Spec.RenewTime.Add(LeaseDuration)
	}
	return info
}

// Locker takes Leases. It compares no clocks: a Lease is free when it is absent, or has not
// changed for LeaseDuration as watched from here.
type Locker struct {
	client   *Client
	identity string

	mu   sync.Mutex
	held map[state.Name]string
	seen map[state.Name]observation
}

type observation struct {
	version string
	since   time.Time
}

// NewLocker makes a locker with an identity of its own.
func NewLocker(client *Client) *Locker {
	return &Locker{client: client, identity: newIdentity(), held: map[state.Name]string{}, seen: map[state.Name]observation{}}
}

// Try takes the Lease if it is free, and otherwise returns a *HeldError.
func (l *Locker) Try(ctx context.Context, name state.Name, purpose string) (*Lock, error) {
	l.mu.Lock()
	if other, ours := l.held[name]; ours {
		l.mu.Unlock()
		return nil, &HeldError{Holder: holderName(l.identity), Purpose: other, Renewing: true}
	}
	l.held[name] = purpose
	l.mu.Unlock()

	asked := time.Now()
	lease, err := l.take(ctx, name, purpose)
	if err != nil {
		l.free(name)
		return nil, err
	}
	lock := &Lock{locker: l, leases: l.client.CoordinationV1().Leases(name.Namespace), lease: lease, stopped: make(chan struct{})}
	lock.ctx, lock.cancel = context.WithCancelCause(context.Background())
	lock.renewed.Store(&asked)
	go lock.keep()
	return lock, nil
}

func (l *Locker) free(name state.Name) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.held, name)
}

func (l *Locker) take(ctx context.Context, name state.Name, purpose string) (*coordinationv1.Lease, error) {
	leases, now := l.client.CoordinationV1().Leases(name.Namespace), metav1.NowMicro()
	wanted := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Name: name.Name, Labels: map[string]string{ManagedByLabel: FieldManager},
			Annotations: map[string]string{purposeAnnotation: purpose},
		},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: &l.identity, LeaseDurationSeconds: ptr.To(int32(LeaseDuration.Seconds())), AcquireTime: &now, RenewTime: &now,
		},
	}
	for {
		present, err := leases.Get(ctx, name.Name, metav1.GetOptions{})
		var taken *coordinationv1.Lease
		switch {
		case apierrors.IsNotFound(err):
			wanted.ResourceVersion = ""
			taken, err = leases.Create(ctx, wanted, metav1.CreateOptions{})
		case err != nil:
			return nil, err
		default:
			if held := l.checkHolder(name, present); held != nil {
				return nil, held
			}
			wanted.ResourceVersion = present.ResourceVersion
			taken, err = leases.Update(ctx, wanted, metav1.UpdateOptions{})
		}
		if !apierrors.IsAlreadyExists(err) && !apierrors.IsConflict(err) {
			l.mu.Lock()
			delete(l.seen, name)
			l.mu.Unlock()
			return taken, err
		}
	}
}

func (l *Locker) checkHolder(name state.Name, lease *coordinationv1.Lease) *HeldError {
	holder := ptr.Deref(lease.Spec.HolderIdentity, "")
	if holder == "" || holder == l.identity || knownDead(holder) {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	last, seenBefore := l.seen[name]
	moved := last.version != lease.ResourceVersion
	if moved {
		l.seen[name] = observation{lease.ResourceVersion, time.Now()}
	} else if time.Since(last.since) > LeaseDuration {
		return nil
	}
	info := DescribeLock(lease)
	return &HeldError{Holder: info.Holder, Purpose: info.Purpose, Renewing: seenBefore && moved && time.Since(last.since) < LeaseDuration}
}

// Acquire waits out a holder that has stopped renewing, and returns a *HeldError for one that has not.
func (l *Locker) Acquire(ctx context.Context, name state.Name, purpose string, waiting func(*HeldError)) (*Lock, error) {
	for first := true; ; first = false {
		lock, err := l.Try(ctx, name, purpose)
		var held *HeldError
		if !errors.As(err, &held) || held.Renewing && !first {
			return lock, err
		}
		waiting(held)
		if err := worker.Sleep(ctx, 300*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

// Lock is a held Lease.
type Lock struct {
	locker  *Locker
	leases  coordinationclient.LeaseInterface
	lease   *coordinationv1.Lease
	ctx     context.Context
	cancel  context.CancelCauseFunc
	renewed atomic.Pointer[time.Time]
	stopped chan struct{}
	release sync.Once
}

// Context ends with ErrLockLost as its cause when the lock may have been lost.
func (l *Lock) Context() context.Context { return l.ctx }

// Err is nil while it is safe to write. It also sees a process that was suspended meanwhile.
func (l *Lock) Err() error {
	renewed := *l.renewed.Load()
	if time.Since(renewed) > holdLimit || time.Since(renewed.Round(0)) > holdLimit {
		l.cancel(ErrLockLost)
	}
	return context.Cause(l.ctx)
}

func (l *Lock) keep() {
	defer close(l.stopped)
	for pause := renewEvery; worker.Sleep(l.ctx, pause) == nil && l.Err() == nil; {
		asked := time.Now()
		ctx, cancel := context.WithDeadline(l.ctx, l.renewed.Load().Add(holdLimit))
		err := l.renew(ctx)
		cancel()
		if err == nil {
			pause = renewEvery
			l.renewed.Store(&asked)
		} else {
			pause = 200 * time.Millisecond
		}
	}
}

func (l *Lock) renew(ctx context.Context) error {
	next := l.lease.DeepCopy()
	next.Spec.RenewTime = ptr.To(metav1.NowMicro())
	updated, err := l.leases.Update(ctx, next, metav1.UpdateOptions{})
	if err == nil {
		l.lease = updated
	} else if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		l.reread(ctx)
	}
	return err
}

// reread settles a conflict, which a renewal of ours whose reply was lost also causes.
func (l *Lock) reread(ctx context.Context) (ours bool) {
	present, err := l.leases.Get(ctx, l.lease.Name, metav1.GetOptions{})
	if err == nil && ptr.Deref(present.Spec.HolderIdentity, "") == l.locker.identity {
		l.lease = present
		return true
	}
	if err == nil || apierrors.IsNotFound(err) {
		l.cancel(ErrLockLost)
	}
	return false
}

// Release deletes the Lease. If that fails, the Lease runs out by itself.
func (l *Lock) Release() {
	l.release.Do(func() {
		l.cancel(context.Canceled)
		<-l.stopped
		defer l.locker.free(NameOf(l.lease))
		if l.locker.client.Link.State().State == state.Offline {
			return
		}
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		remove := func() error {
			return l.leases.Delete(ctx, l.lease.Name, *metav1.NewRVDeletionPrecondition(l.lease.ResourceVersion))
		}
		if apierrors.IsConflict(remove()) && l.reread(ctx) {
			_ = remove()
		}
	})
}

// Person names who runs this process, as user@host.
var Person = sync.OnceValue(func() string {
	name := os.Getenv("USER")
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	if name == "" {
		name = fmt.Sprint(os.Getuid())
	}
	host, _ := os.Hostname()
	return state.Sanitize(strings.ReplaceAll(name+"@"+host, " ", "_"))
})

// processTable names the set of process ids that this process can see; empty where unknown.
var processTable = sync.OnceValue(func() string {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, linkErr := os.Readlink("/proc/self/ns/pid")
	if err != nil || linkErr != nil {
		return ""
	}
	return fmt.Sprintf("%.6x", sha256.Sum256(append(boot, namespace...)))
})

// newIdentity makes a Lease's holderIdentity: "user@host pid 123 TABLE/NONCE".
func newIdentity() string {
	return fmt.Sprintf("%s pid %d %s/%s", Person(), os.Getpid(), processTable(), strings.ToLower(rand.Text()[:6]))
}

// holderName shortens an identity to what a person needs.
func holderName(identity string) string {
	if words := strings.Fields(identity); len(words) == 4 {
		identity = strings.Join(words[:3], " ")
	}
	return state.Sanitize(identity)
}

// knownDead reports whether the holder ran on this machine and has ended, so that nobody need
// wait for its Lease.
func knownDead(identity string) bool {
	var person, place string
	var pid int
	if _, err := fmt.Sscanf(identity, "%s pid %d %s", &person, &pid, &place); err != nil || pid <= 0 {
		return false
	}
	table, _, _ := strings.Cut(place, "/")
	return table != "" && table == processTable() && errors.Is(syscall.Kill(pid, 0), syscall.ESRCH)
}
