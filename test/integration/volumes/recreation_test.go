//go:build integration

package volumes

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
)

func (s *scene) hasNoCopy() {
	s.t.Helper()
	secrets, err := s.client.CoreV1().Secrets(s.Namespace).List(s.t.Context(), metav1.ListOptions{})
	s.must(secrets, err)
	s.equal("Secrets left", len(secrets.Items), 0)
}

// answer gives a status to the requests that match, until the result is called. It counts them.
func (s *scene) answer(status int, matches func(*http.Request) bool) (count *atomic.Int32, mend func()) {
	count = new(atomic.Int32)
	s.proxy.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if !matches(r) {
			return false
		}
		count.Add(1)
		http.Error(w, "the webhook is down", status)
		return true
	})
	return count, func() { s.proxy.Intercept(nil) }
}

func TestADeletedStatefulSetComesBackThroughAnHTTP500(t *testing.T) {
	for _, name := range []string{"a subcommand", "the console and q", "--no-ui"} {
		t.Run(name, func(t *testing.T) {
			s := parallelScene(t)
			s.database(2, "", retention("Delete"))
			before := s.identities()
			refused, mend := s.answer(http.StatusInternalServerError, createsSet)
			everyWayToResize[name](s)
			s.eventually("several tries", func() any { return refused.Load() >= 3 }, true)
			mend()
			s.eventually("the operation", func() any { return s.lastOperation().State }, state.Done)
			s.isWhole(before, true)
		})
	}
}

func TestNoErrorAfterTheRecreationIsDropped(t *testing.T) {
	for _, c := range []struct{ method, path, want string }{
		{http.MethodPatch, "/statefulsets/db", "its field managers are not"},
		{http.MethodDelete, "/secrets/ballast-saved-db", "the saved copy of sts/db is left behind"},
	} {
		t.Run(c.method, func(t *testing.T) {
			s := parallelScene(t)
			s.database(2, "", nil)
			before := s.identities()
			_, mend := s.answer(http.StatusBadRequest, func(r *http.Request) bool { return r.Method == c.method && strings.HasSuffix(r.URL.Path, c.path) })
			s.Expect(1, c.want, resizeArgs...)
			mend()
			s.Must(resizeArgs...)
			s.isWhole(before, false)
		})
	}
}

func TestAStatefulSetThatSomethingElseCreatesLeavesNoCopy(t *testing.T) {
	s := parallelScene(t)
	old := s.database(1, "", nil)
	s.killAfter("DELETE-statefulsets-1", resizeArgs...)
	s.awaitNoSet("db")
	old.ObjectMeta = metav1.ObjectMeta{Name: "db"}
	s.must(s.client.AppsV1().StatefulSets(s.Namespace).Create(t.Context(), old, metav1.CreateOptions{}))
	s.Expect(1, "something else has created sts/db", resizeArgs...)
	s.hasNoCopy()
}

func TestPodsWithNoStatefulSetAreAProblemWithAWayBack(t *testing.T) {
	s := parallelScene(t)
	s.database(2, "", retention("Delete"))
	before := s.identities()
	s.killAfter("DELETE-statefulsets-1", resizeArgs...)
	// The journal is only moments old, which must not make the dead process seem to be at work.
	s.Expect(1, "is interrupted", "check")
	s.awaitNoSet("db")
	name := s.lastOperation().Name
	s.Expect(1, "nothing would replace db-0, db-1\n      fix  ballast resume "+name, "check")

	s.must(nil, s.client.CoreV1().ConfigMaps(s.Namespace).Delete(t.Context(), "ballast-"+name, metav1.DeleteOptions{}))
	s.equal("findings", harness.Checks(s.User), "missing-statefulset sts/db")
	wayBack := fmt.Sprintf("resize sts/db -n %s --size 20Gi --volume data --context ballast-demo", s.Namespace)
	s.Expect(1, "`ballast "+wayBack+"`", "check")
	s.says(s.Must(append(strings.Fields(wayBack), "--yes")...), "from secret/ballast-saved-db, with 2 replicas", "the StatefulSet is back")
	s.isWhole(before, true)
	s.equal("findings", harness.Checks(s.User), "")

	s.must(nil, s.client.AppsV1().StatefulSets(s.Namespace).Delete(t.Context(), "db", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	s.awaitNoSet("db")
	s.refuses("no saved copy of it exists; apply its own manifest", "sts/db", "--size", "20Gi")
}

func TestAnEditedJournalIsNotContinued(t *testing.T) {
	for _, size := range []string{"20Gi", "+10Gi"} {
		t.Run(size, func(t *testing.T) {
			s := parallelScene(t)
			s.database(2, "", nil)
			s.killAfter("PATCH-persistentvolumeclaims-1", "resize", "sts/db", "--size", size, "--yes")
			name, maps := s.lastOperation().Name, s.client.CoreV1().ConfigMaps(s.Namespace)
			journal, err := maps.Get(t.Context(), "ballast-"+name, metav1.GetOptions{})
			s.must(journal, err)
			journal.Data[state.JournalKey] = strings.Replace(journal.Data[state.JournalKey], `"size":"20Gi"`, `"size":"900Gi"`, 1)
			s.must(maps.Update(t.Context(), journal, metav1.UpdateOptions{}))
			s.refuses("it would take volume data of sts/db to 900Gi", "sts/db", "--size", size)
			s.Expect(2, "has been edited", "resume", name, "--yes")
			s.Headless("--adopt").WaitFor("has been edited")
			s.Must("cancel", name, "--yes")
			s.eventually("sizes", s.sizes, "20Gi/20Gi 10Gi/10Gi")
		})
	}
}

func TestAResizeIsNotContinuedOnAnotherStatefulSet(t *testing.T) {
	s := parallelScene(t)
	s.database(2, "", nil)
	s.killAfter("PATCH-persistentvolumeclaims-1", resizeArgs...)
	s.must(nil, s.client.AppsV1().StatefulSets(s.Namespace).Delete(t.Context(), "db", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	s.awaitNoSet("db")
	s.database(2, "", nil)
	s.refuses("sts/db is not the object that the operation was planned for", "sts/db", "--size", "20Gi")
	s.Must("cancel", s.lastOperation().Name, "--yes")
	s.Must(resizeArgs...)
}

// The journal was written by the first release, which re-created managed sets too.
func TestAJournalOfTheFirstReleaseIsContinued(t *testing.T) {
	for patch, template := range map[string]string{"{}": "[20Gi]", underFlux: "[10Gi]"} {
		t.Run(template[1:5], func(t *testing.T) {
			s := parallelScene(t)
			set := s.database(2, "", nil)
			s.patchSet("db", patch)
			sample, err := os.ReadFile("testdata/journal-v1.json")
			s.must(sample, err)
			s.must(s.client.CoreV1().ConfigMaps(s.Namespace).Create(t.Context(), &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: "ballast-resize-db-first", Labels: map[string]string{state.JournalLabel: "resize"}},
				Data:       map[string]string{state.JournalKey: strings.NewReplacer("NAMESPACE", s.Namespace, "SET-UID", string(set.UID)).Replace(string(sample))},
			}, metav1.CreateOptions{}))
			s.Expect(0, "Continue resize-db-first", resizeArgs...)
			s.equal("sizes", s.sizes(), "20Gi/20Gi 20Gi/20Gi")
			s.equal("template", s.templates("db"), template)
		})
	}
}

// loseJournal leaves sts/db deleted, with only its saved copy.
func (s *scene) loseJournal() {
	s.t.Helper()
	s.killAfter("DELETE-statefulsets-1", resizeArgs...)
	s.awaitNoSet("db")
	s.must(nil, s.client.CoreV1().ConfigMaps(s.Namespace).Delete(s.t.Context(), "ballast-"+s.lastOperation().Name, metav1.DeleteOptions{}))
}

func TestAStatefulSetComesBackAfterItsJournalAndPodsAreLost(t *testing.T) {
	s := parallelScene(t)
	s.database(2, "", retention("Delete"))
	s.loseJournal()
	s.must(nil, s.client.CoreV1().Pods(s.Namespace).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	s.eventually("pods", func() any { return len(s.pods()) }, 0)
	s.says(s.Must(resizeArgs...), "None of its pods is left", "the StatefulSet is back")
	s.eventually("ready pods", func() any { return s.set("db").Status.ReadyReplicas }, 2)
	s.equal("sizes", s.sizes(), "20Gi/20Gi 20Gi/20Gi")
	s.hasNoCopy()
}

func TestASavedCopyThatOutlivedItsJournalIsRemoved(t *testing.T) {
	s := parallelScene(t)
	set := s.database(2, "", nil)
	s.loseJournal()
	set.ObjectMeta = metav1.ObjectMeta{Name: "db"}
	set.Spec.VolumeClaimTemplates[0].Spec.Resources.Requests = s.claims()[0].Spec.Resources.Requests
	s.must(s.client.AppsV1().StatefulSets(s.Namespace).Create(t.Context(), set, metav1.CreateOptions{}))
	s.Expect(0, "Delete secret/ballast-saved-db", resizeArgs...)
	s.hasNoCopy()
	s.Expect(0, "nothing to do", resizeArgs...)
}

func TestAContinuedPlanSaysWhatIsLeftOfTheRecreation(t *testing.T) {
	const deletes = "delete it without its pods"
	for name, c := range map[string]struct {
		patch, flag, killedAfter, want string
		deletes                        bool
	}{
		"forced":  {underFlux, "--recreate", "PATCH-persistentvolumeclaims-1", "can delete the pods and PVCs", true},
		"managed": {underFlux, "--yes", "PATCH-persistentvolumeclaims-1", "its template is left alone", false},
		"deleted": {"{}", "--yes", "DELETE-statefulsets-1", "Create it again from secret/ballast-saved-db", false},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallelScene(t)
			s.database(2, "", nil)
			if c.flag == "--recreate" {
				s.patchSet("db", c.patch)
			}
			s.killAfter(c.killedAfter, "resize", "sts/db", "--size", "20Gi", "--yes", c.flag)
			if c.patch != "{}" {
				s.patchSet("db", c.patch)
			}
			plan := s.Expect(0, c.want, "resume", s.lastOperation().Name, "--dry-run").Stdout
			s.equal("a delete in the plan", strings.Contains(plan, deletes), c.deletes)
		})
	}
}
