package kube

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ballast-ops/ballast/internal/state"
)

var lockName = state.Name{Namespace: "shop", Name: "db"}

const rival = "bob@bastion pid 7 elsewhere/abcdef"

// withLeases runs a test under synctest, on a server that has no Lease yet.
func withLeases(t *testing.T, test func(*testing.T, *apiServer)) {
	synctest.Test(t, func(t *testing.T) { test(t, newAPIServer("coordination.k8s.io/v1", "Lease")) })
}

func leaseOf(holder string, renewed time.Time) *coordinationv1.Lease {
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: lockName.Namespace, Name: lockName.Name},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &holder, RenewTime: &metav1.MicroTime{Time: renewed}},
	}
}

// storedHolder is empty when there is no Lease.
func storedHolder(server *apiServer) string {
	lease := server.get(lockName)
	if lease == nil {
		return ""
	}
	holder, _, _ := unstructured.NestedString(lease.Object, "spec", "holderIdentity")
	return holder
}

func mustLock(t *testing.T, locker *Locker) *Lock {
	t.Helper()
	lock, err := locker.Try(t.Context(), lockName, "resize")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(lock.Release)
	return lock
}

func mustBeHeld(t *testing.T, locker *Locker) HeldError {
	t.Helper()
	lock, err := locker.Try(t.Context(), lockName, "drill")
	if err == nil {
		lock.Release()
	}
	held, ok := errors.AsType[*HeldError](err)
	if !ok {
		t.Fatalf("got %v, want to be told who holds the lock", err)
	}
	return *held
}

func TestALockHasOneHolderUntilItIsReleased(t *testing.T) {
	withLeases(t, func(t *testing.T, server *apiServer) {
		first, second := NewLocker(server.connect(t).Client), NewLocker(server.connect(t).Client)
		lock := mustLock(t, first)
		for _, locker := range []*Locker{first, second} {
			if held := mustBeHeld(t, locker); held.Purpose != "resize" || held.Holder != holderName(first.identity) {
				t.Errorf("got %+v", held)
			}
		}

		lock.Release()
		if lock.Err() == nil || storedHolder(server) != "" {
			t.Fatalf("after the release, Err is %v and the Lease names %q", lock.Err(), storedHolder(server))
		}
		mustLock(t, second).Release()
		mustLock(t, first)
	})
}

func TestAHolderThatRenewsKeepsTheLock(t *testing.T) {
	withLeases(t, func(t *testing.T, server *apiServer) {
		lock, other := mustLock(t, NewLocker(server.connect(t).Client)), NewLocker(server.connect(t).Client)
		for range 5 {
			mustBeHeld(t, other)
			advance(2 * LeaseDuration)
		}
		_, err := other.Acquire(t.Context(), lockName, "drill", func(*HeldError) {})
		if held, ok := errors.AsType[*HeldError](err); !ok || !held.Renewing {
			t.Errorf("Acquire gives %v, want a holder that is renewing", err)
		}
		if err := lock.Err(); err != nil {
			t.Error(err)
		}
	})
}

func TestAHolderWithNoLinkStopsBeforeItsSuccessorStarts(t *testing.T) {
	for name, breakLink := range map[string]func(*connection){"cut": (*connection).cut, "frozen": (*connection).freeze} {
		t.Run(name, func(t *testing.T) {
			withLeases(t, func(t *testing.T, server *apiServer) {
				link, successor := server.connect(t), NewLocker(server.connect(t).Client)
				lock := mustLock(t, NewLocker(link.Client))
				breakLink(link)

				taken, err := successor.Acquire(t.Context(), lockName, "drill", func(*HeldError) {})
				if err != nil {
					t.Fatal(err)
				}
				defer taken.Release()
				if cause := context.Cause(lock.Context()); !errors.Is(cause, ErrLockLost) {
					t.Fatalf("the first holder's context has the cause %v", cause)
				}

				link.mend()
				await(t, "the link", func() bool { return link.Link.State().State == state.Online })
				lock.Release()
				if holder := storedHolder(server); holder != successor.identity {
					t.Errorf("after the first holder's release, the Lease names %q", holder)
				}
			})
		})
	}
}

func TestALockSurvivesAShortOutage(t *testing.T) {
	withLeases(t, func(t *testing.T, server *apiServer) {
		link := server.connect(t)
		lock := mustLock(t, NewLocker(link.Client))
		link.cut()
		await(t, "the outage", func() bool { return link.Link.State().State == state.Offline })
		advance(renewEvery)
		link.mend()
		advance(2 * LeaseDuration)
		if err := lock.Err(); err != nil {
			t.Error(err)
		}
	})
}

// loseOneRenewalReply lets the server apply the next renewal, and closes the channel when it has.
func loseOneRenewalReply(link *connection) <-chan struct{} {
	lost := make(chan struct{})
	link.intercept(func(request *http.Request) (*http.Response, error) {
		if request.Method != http.MethodPut {
			return nil, nil
		}
		link.mend()
		defer close(lost)
		_ = link.server.serve(request).Body.Close()
		return nil, errors.New("the reply was lost")
	})
	return lost
}

func TestALostReplyToARenewalIsNotTakenForARival(t *testing.T) {
	withLeases(t, func(t *testing.T, server *apiServer) {
		link := server.connect(t)
		lock := mustLock(t, NewLocker(link.Client))
		<-loseOneRenewalReply(link)
		advance(2 * LeaseDuration)
		if err := lock.Err(); err != nil {
			t.Fatal(err)
		}

		<-loseOneRenewalReply(link)
		lock.Release()
		if holder := storedHolder(server); holder != "" {
			t.Errorf("after the release, the Lease names %q", holder)
		}
	})
}

func TestALockIsLostAtTheNextRenewalAfterAnotherWriteToItsLease(t *testing.T) {
	for name, test := range map[string]struct {
		write  func(*apiServer)
		holder string
	}{
		"deleted": {func(server *apiServer) { server.delete(lockName) }, ""},
		"taken":   {func(server *apiServer) { server.put(leaseOf(rival, time.Now())) }, rival},
	} {
		t.Run(name, func(t *testing.T) {
			withLeases(t, func(t *testing.T, server *apiServer) {
				lock := mustLock(t, NewLocker(server.connect(t).Client))
				test.write(server)
				advance(renewEvery)
				if err := lock.Err(); !errors.Is(err, ErrLockLost) {
					t.Errorf("got %v", err)
				}
				lock.Release()
				if holder := storedHolder(server); holder != test.holder {
					t.Errorf("the Lease names %q, want %q", holder, test.holder)
				}
			})
		})
	}
}

func TestALeaseExpiresByTheWatchersClockAlone(t *testing.T) {
	for _, skew := range []time.Duration{-time.Hour, time.Hour} {
		t.Run(skew.String(), func(t *testing.T) {
			withLeases(t, func(t *testing.T, server *apiServer) {
				server.put(leaseOf(rival, time.Now().Add(skew)))
				locker := NewLocker(server.connect(t).Client)
				mustBeHeld(t, locker)
				advance(LeaseDuration)
				if held := mustBeHeld(t, locker); held.Renewing || held.Holder != "bob@bastion pid 7" {
					t.Errorf("got %+v", held)
				}
				advance(time.Second)
				mustLock(t, locker)
			})
		})
	}
}

func TestTheLeaseOfADeadLocalProcessIsFree(t *testing.T) {
	if processTable() == "" {
		t.Skip("this system does not tell which processes are local")
	}
	withLeases(t, func(t *testing.T, server *apiServer) {
		locker := NewLocker(server.connect(t).Client)
		// No system gives out this process id.
		holderIn := func(table string) string { return fmt.Sprintf("bob@bastion pid %d %s/abcdef", math.MaxInt32, table) }
		server.put(leaseOf(holderIn("elsewhere"), time.Now()))
		mustBeHeld(t, locker)
		server.put(leaseOf(holderIn(processTable()), time.Now()))
		mustLock(t, locker)
	})
}

func TestTheLoserOfARaceForALeaseIsToldTheWinner(t *testing.T) {
	for name, released := range map[string]*coordinationv1.Lease{"create": nil, "update": leaseOf("", time.Now())} {
		t.Run(name, func(t *testing.T) {
			withLeases(t, func(t *testing.T, server *apiServer) {
				if released != nil {
					server.put(released)
				}
				link := server.connect(t)
				link.intercept(func(request *http.Request) (*http.Response, error) {
					if request.Method != http.MethodGet {
						server.put(leaseOf(rival, time.Now()))
					}
					return nil, nil
				})
				if held := mustBeHeld(t, NewLocker(link.Client)); held.Holder != holderName(rival) || storedHolder(server) != rival {
					t.Errorf("got %+v, and the Lease names %q", held, storedHolder(server))
				}
			})
		})
	}
}

func TestAcquireStopsWaitingWhenItsContextEnds(t *testing.T) {
	withLeases(t, func(t *testing.T, server *apiServer) {
		server.put(leaseOf(rival, time.Now()))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err := NewLocker(server.connect(t).Client).Acquire(ctx, lockName, "drill", func(*HeldError) { cancel() })
		if !errors.Is(err, context.Canceled) || storedHolder(server) != rival {
			t.Errorf("got %v, and the Lease names %q", err, storedHolder(server))
		}
	})
}
