//go:build integration

package volumes

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

var (
	resizeArgs     = []string{"resize", "sts/db", "--size", "20Gi", "--yes"}
	resourceInPath = regexp.MustCompile(`/namespaces/[^/]+/([^/]+)`)
)

// onWrite names each accepted write, such as "PATCH-configmaps-2". Lease renewals are left out.
func (s *scene) onWrite(hook func(name string)) {
	counts := map[string]int{}
	s.proxy.AfterWrite(func(_ int, r sandboxtest.Request) {
		if !r.DryRun && (!r.Lease || r.Method != "PUT") {
			kind := r.Method + "-" + resourceInPath.FindStringSubmatch(r.Path)[1]
			counts[kind]++
			hook(fmt.Sprint(kind, "-", counts[kind]))
		}
	})
}

// interrupt starts a command, and stops it at a write that the server has accepted but not yet
// answered. It reports false if the command ended without making that write.
func (s *scene) interrupt(write string, stop func(*harness.Process), args ...string) (*harness.Process, bool) {
	started, stopped := make(chan *harness.Process, 1), make(chan struct{})
	s.onWrite(func(name string) {
		if name == write {
			stop(<-started)
			close(stopped)
		}
	})
	process := s.Start(args...)
	started <- process
	select {
	case <-stopped:
		return process, true
	case <-process.Ended():
		s.proxy.AfterWrite(nil)
		return process, process.Wait().Code == -1
	}
}

func (s *scene) killAfter(write string, args ...string) {
	s.t.Helper()
	if process, stopped := s.interrupt(write, (*harness.Process).Kill, args...); !stopped {
		s.t.Fatalf("it never wrote %s:\n%s", write, process.Output())
	}
}

func (s *scene) awaitNoSet(name string) {
	s.t.Helper()
	s.eventually("the StatefulSet to go", func() any {
		_, err := s.client.AppsV1().StatefulSets(s.Namespace).Get(s.t.Context(), name, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	}, true)
}

// isWhole checks the end of every resize: same pods and PVCs, all owned by the new StatefulSet.
func (s *scene) isWhole(before []string, ownsClaims bool) {
	s.t.Helper()
	s.equal("template", s.templates("db"), "[20Gi]")
	s.equal("sizes", s.sizes(), "20Gi/20Gi 20Gi/20Gi")
	set := s.set("db")
	s.eventually("the new StatefulSet to own all that the old one did", func() any {
		owned := true
		for _, pod := range s.pods() {
			owned = owned && metav1.IsControlledBy(&pod, set)
		}
		for _, claim := range s.claims() {
			owned = owned && metav1.IsControlledBy(&claim, set) == ownsClaims
		}
		return owned
	}, true)
	s.equal("pods and PVCs", s.identities(), before)
	s.hasNoCopy()
}

func retention(policy appsv1.PersistentVolumeClaimRetentionPolicyType) func(*appsv1.StatefulSet) {
	return func(set *appsv1.StatefulSet) {
		set.Spec.PersistentVolumeClaimRetentionPolicy = &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{WhenDeleted: policy, WhenScaled: policy}
	}
}

// TestAResizeSurvivesAnInterruptionAfterEveryWrite learns the writes from an undisturbed run. After
// a cut the first process lives on, so the second has to wait its Lease out.
func TestAResizeSurvivesAnInterruptionAfterEveryWrite(t *testing.T) {
	reference := newScene(t)
	reference.database(2, "", nil)
	var mu sync.Mutex
	var writes []string
	reference.onWrite(func(name string) { mu.Lock(); defer mu.Unlock(); writes = append(writes, name) })
	reference.Must(resizeArgs...)
	mu.Lock()
	defer mu.Unlock()
	if all := strings.Join(writes, " "); !strings.Contains(all, "DELETE-statefulsets-1") || !strings.Contains(all, "PATCH-persistentvolumeclaims-4") {
		t.Fatalf("the writes of a resize were not seen: %s", all)
	}

	// Under Delete a mistake costs the data, so that policy is the one that always runs.
	policies := []appsv1.PersistentVolumeClaimRetentionPolicyType{"Delete"}
	if os.Getenv("BALLAST_TEST_LONG") != "" {
		policies = append(policies, "Retain")
	}
	var cases sync.WaitGroup
	room := make(chan struct{}, 12)
	for _, write := range writes {
		for _, how := range []string{"kill", "cut"} {
			for _, policy := range policies {
				cases.Go(func() {
					room <- struct{}{}
					defer func() { <-room }()
					t.Run(fmt.Sprint(write, "/", how, "/", policy), func(t *testing.T) {
						s := newScene(t)
						s.database(2, "", retention(policy))
						before, stop := s.identities(), (*harness.Process).Kill
						if how == "cut" {
							stop = func(*harness.Process) { s.proxy.Cut() }
						}
						// How often progress is saved depends on the time taken.
						if first, stopped := s.interrupt(write, stop, resizeArgs...); !stopped && !strings.HasPrefix(write, "PATCH-configmaps") {
							t.Fatalf("it never wrote %s:\n%s", write, first.Output())
						}
						s.colleague().Must(resizeArgs...)
						s.isWhole(before, policy == "Delete")
						s.equal("the operation", s.lastOperation().State, state.Done)
					})
				})
			}
		}
	}
	cases.Wait()
}

func TestAResizeGoesOnWhenTheLinkReturns(t *testing.T) {
	s := parallelScene(t)
	s.database(2, "", retention("Delete"))
	before := s.identities()
	process, _ := s.interrupt("DELETE-statefulsets-1", func(*harness.Process) { s.proxy.Cut() }, resizeArgs...)
	process.WaitFor("waiting for the link")
	s.proxy.Mend()
	s.ends(process, 0)
	s.isWhole(before, true)
}

func TestTheRecreationCannotBeCancelledOrOvertaken(t *testing.T) {
	s := parallelScene(t)
	s.database(2, "", retention("Delete"))
	before := s.identities()
	s.killAfter("DELETE-statefulsets-1", resizeArgs...)
	s.awaitNoSet("db")
	name := s.lastOperation().Name
	s.equal("the workload of a PVC whose StatefulSet is away", s.rows()["data-db-0"].Workload, "db")
	s.refuses("ballast resume "+name, "sts/db", "--size", "30Gi")
	s.refuses("ballast resume "+name, "pvc/data-db-0", "--size", "30Gi")
	s.says(s.colleague().Must("cancel", name, "--yes"), "cannot be cancelled", "reached its end")
	s.isWhole(before, true)
}

func TestASignalDoesNotLeaveTheStatefulSetDeleted(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGHUP} {
		t.Run(signal.String(), func(t *testing.T) {
			s := parallelScene(t)
			s.database(2, "", retention("Delete"))
			before := s.identities()
			process, _ := s.interrupt("DELETE-statefulsets-1", func(p *harness.Process) { p.Signal(signal) }, resizeArgs...)
			process.Wait()
			s.isWhole(before, true)
		})
	}
}

func TestAStopWithNoLinkSaysThatTheRecreationIsHalfDone(t *testing.T) {
	s := parallelScene(t)
	s.database(1, "", nil)
	process, _ := s.interrupt("DELETE-statefulsets-1", func(*harness.Process) { s.proxy.Cut() }, resizeArgs...)
	process.WaitFor("waiting for the link")
	process.Signal(syscall.SIGINT)
	s.ends(process, 1, "while re-creating the StatefulSet", "continue it now")
}

func TestARelativeSizeAfterACancelOffersTheFirstGoal(t *testing.T) {
	s := parallelScene(t)
	s.stalledDatabase(2)
	s.killAfter("PATCH-persistentvolumeclaims-1", "resize", "sts/db", "--size", "+3Gi", "--yes")
	s.Must("cancel", s.lastOperation().Name, "--yes")
	s.refuses("To finish that, give --size 13Gi", "sts/db", "--size", "+3Gi")
}

func TestAnEditedCopyIsNeverCreated(t *testing.T) {
	for name, edit := range map[string]struct{ from, to, text string }{
		"image":    {"busybox:1.36", "busybox:1.35", "differs from ControllerRevision"},
		"replicas": {`"replicas":2`, `"replicas":1`, "was changed after it was saved"},
		"damage":   {`"spec"`, `spec`, "is not a StatefulSet that this ballast saved"},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallelScene(t)
			s.database(2, "", retention("Delete"))
			before := s.identities()
			s.killAfter("DELETE-statefulsets-1", resizeArgs...)
			secrets := s.client.CoreV1().Secrets(s.Namespace)
			secret, err := secrets.Get(t.Context(), "ballast-saved-db", metav1.GetOptions{})
			s.must(secret, err)
			saved := secret.Data["statefulset.json"]
			replace := func(text []byte) {
				s.must(nil, secrets.Delete(t.Context(), secret.Name, metav1.DeleteOptions{}))
				secret.ResourceVersion, secret.Data["statefulset.json"] = "", text
				s.must(secrets.Create(t.Context(), secret, metav1.CreateOptions{}))
			}
			replace(bytes.ReplaceAll(saved, []byte(edit.from), []byte(edit.to)))
			s.colleague().Expect(1, edit.text, resizeArgs...)
			s.awaitNoSet("db")
			replace(saved)
			s.colleague().Must(resizeArgs...)
			s.isWhole(before, true)
		})
	}
}

func TestAStatefulSetThatSomeoneElseDeletedStaysDeleted(t *testing.T) {
	s := parallelScene(t)
	s.database(2, "", nil)
	s.killAfter("POST-secrets-1", resizeArgs...)
	s.must(nil, s.client.AppsV1().StatefulSets(s.Namespace).Delete(t.Context(), "db", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	s.awaitNoSet("db")
	s.colleague().Expect(2, "is not the object that the operation was planned for", resizeArgs...)
	s.Must("cancel", s.lastOperation().Name, "--yes")
	s.awaitNoSet("db")
	s.hasNoCopy()
}

func TestACancelBeforeTheDeleteLeavesNoCopy(t *testing.T) {
	s := parallelScene(t)
	old := s.database(1, "", nil)
	s.killAfter("POST-secrets-1", resizeArgs...)
	s.Expect(0, "was cancelled", "cancel", s.lastOperation().Name, "--yes")
	s.equal("the StatefulSet", s.set("db").UID, old.UID)
	_, err := s.client.CoreV1().Secrets(s.Namespace).Get(t.Context(), "ballast-saved-db", metav1.GetOptions{})
	s.equal("the copy is gone", apierrors.IsNotFound(err), true)
}

func TestAnEditDuringTheResizeIsKept(t *testing.T) {
	s := parallelScene(t)
	s.database(1, "", nil)
	process, _ := s.interrupt("POST-secrets-1", func(*harness.Process) { s.patchSet("db", `{"spec":{"replicas":2}}`) }, resizeArgs...)
	s.ends(process, 0)
	s.equal("replicas", *s.set("db").Spec.Replicas, 2)
	s.eventually("sizes, with the PVC made from the old template", s.sizes, "20Gi/20Gi 20Gi/20Gi")
}

func TestOfTwoResizesOneWorksAndTheOtherNamesIt(t *testing.T) {
	s := parallelScene(t)
	s.stalledDatabase(1)
	sizes := []string{"20Gi", "30Gi"}
	both := []*harness.Process{s.Start("resize", "sts/db", "--size", sizes[0], "--yes"), s.colleague().Start("resize", "pvc/data-db-0", "--size", sizes[1], "--yes")}
	winner := 0
	select {
	case <-both[0].Ended():
		winner = 1
	case <-both[1].Ended():
	}
	s.ends(both[1-winner], 2, " pid ", " holds ", "--size "+sizes[winner])
	s.deliver("data-db-0", sizes[winner])
	s.ends(both[winner], 0)
	s.equal("operations", len(harness.Get[state.Operation](s.User, "operations")), 1)
}
