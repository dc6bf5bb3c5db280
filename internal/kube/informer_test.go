package kube

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ballast-ops/ballast/internal/state"
)

// withPods runs a test under synctest, on a server that holds shop/a, shop/b and bank/c.
func withPods(t *testing.T, test func(*testing.T, *apiServer, *connection)) {
	synctest.Test(t, func(t *testing.T) {
		server := newAPIServer("v1", "Pod")
		server.put(podIn("shop", "a"))
		server.put(podIn("shop", "b"))
		server.put(podIn("bank", "c"))
		test(t, server, server.connect(t))
	})
}

func podIn(namespace, name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
}

func (c *connection) cache(scope Scope) *Cache {
	return NewCache(c.Client, scope, c.workers, func(state.Source) {})
}

// wantContents checks the names that an informer holds, and its state in the namespace shop.
func wantContents[T Object](t *testing.T, informer *Informer[T], names string, source state.SourceState) {
	t.Helper()
	synctest.Wait()
	var present []string
	for _, object := range informer.List("") {
		present = append(present, object.GetName())
	}
	slices.Sort(present)
	if got := strings.Join(present, " "); got != names || informer.State("shop") != source {
		t.Fatalf("it holds %q and is %v, want %q and %v", got, informer.State("shop"), names, source)
	}
}

// recordChanges gives a function that returns the changes since its last call.
func recordChanges(pods *Informer[*corev1.Pod]) func() []string {
	var mu sync.Mutex
	var changes []string
	pods.OnChange(func(before, after *corev1.Pod) {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case before == nil:
			changes = append(changes, "add "+after.Name)
		case after == nil:
			changes = append(changes, "delete "+before.Name)
		default:
			changes = append(changes, fmt.Sprintf("update %s %q to %q", after.Name, before.Status.Phase, after.Status.Phase))
		}
	})
	return func() []string {
		synctest.Wait()
		mu.Lock()
		defer mu.Unlock()
		taken := changes
		changes = nil
		return taken
	}
}

func wantChanges(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("the handler saw %q, want %q", got, want)
	}
}

func isList(request *http.Request) bool { return request.URL.Query().Has("limit") }

func forbid(matches func(path string) bool) interceptor {
	return func(request *http.Request) (*http.Response, error) {
		if !matches(request.URL.Path) {
			return nil, nil
		}
		return errorResponse(apierrors.NewForbidden(schema.GroupResource{Resource: "pods"}, "", errors.New("no role allows it"))), nil
	}
}

func TestAHandlerSeesWhatIsPresentAndThenEachChangeInOrder(t *testing.T) {
	withPods(t, func(t *testing.T, server *apiServer, link *connection) {
		pods := link.cache(Scope{}).Pods()
		wantContents(t, pods, "a b c", state.Live)
		changes := recordChanges(pods)
		wantChanges(t, slices.Sorted(slices.Values(changes())), "add a", "add b", "add c")

		running := podIn("shop", "a")
		running.Status.Phase = corev1.PodRunning
		server.put(podIn("shop", "d"))
		server.put(running)
		server.delete(state.Name{Namespace: "shop", Name: "b"})
		wantChanges(t, changes(), "add d", `update a "" to "Running"`, "delete b")
		wantContents(t, pods, "a c d", state.Live)
	})
}

func TestAnInformerReadsOnlyItsScopeAndIsShared(t *testing.T) {
	withPods(t, func(t *testing.T, server *apiServer, link *connection) {
		cache := link.cache(Scope{Namespaces: []string{"shop"}})
		pods := cache.Pods()
		wantContents(t, pods, "a b", state.Live)
		server.put(podIn("bank", "d"))
		wantContents(t, pods, "a b", state.Live)
		if pods.Live("bank") {
			t.Error("a namespace that is not watched counts as live")
		}
		if cache.Pods() != pods {
			t.Error("a second caller gets an informer of its own")
		}
	})
}

func TestTheFirstPageShowsBeforeTheInformerIsLive(t *testing.T) {
	withPods(t, func(t *testing.T, server *apiServer, link *connection) {
		for i := range firstPageSize + pageSize {
			server.put(podIn("shop", fmt.Sprint("pod-", i)))
		}
		laterPages := make(chan struct{})
		link.intercept(func(request *http.Request) (*http.Response, error) {
			if request.URL.Query().Has("continue") {
				<-laterPages
			}
			return nil, nil
		})
		pods := link.cache(Scope{}).Pods()
		synced := make(chan error, 1)
		go func() { synced <- pods.WaitSynced(t.Context()) }()

		synctest.Wait()
		if count := len(pods.List("")); count != firstPageSize || pods.State("shop") != state.Syncing || len(synced) > 0 {
			t.Errorf("after one page it holds %d pods and is %v, and WaitSynced has returned %d times", count, pods.State("shop"), len(synced))
		}
		close(laterPages)
		err := <-synced
		if count := len(pods.List("")); err != nil || count != firstPageSize+pageSize+3 || !pods.Live("shop") {
			t.Errorf("after all pages it holds %d pods and is %v: %v", count, pods.State("shop"), err)
		}
	})
}

func TestAfterAnOutageTheWatchGoesOnWithNoNewList(t *testing.T) {
	withPods(t, func(t *testing.T, server *apiServer, link *connection) {
		pods := link.cache(Scope{}).Pods()
		// client-go takes a watch that ends within a second for a failed one.
		advance(probeEvery)
		link.cut()
		server.delete(state.Name{Namespace: "shop", Name: "a"})
		await(t, "the outage", func() bool { return link.Link.State().State == state.Offline })
		wantContents(t, pods, "a b c", state.Stale)

		var listed atomic.Bool
		link.intercept(func(request *http.Request) (*http.Response, error) {
			listed.CompareAndSwap(false, isList(request))
			return nil, nil
		})
		await(t, "the watch", func() bool { return pods.Live("shop") })
		wantContents(t, pods, "b c", state.Live)
		if listed.Load() {
			t.Error("it listed the pods again")
		}
	})
}

func TestAfterAnExpiredWatchTheNewListReportsOnlyWhatChanged(t *testing.T) {
	withPods(t, func(t *testing.T, server *apiServer, link *connection) {
		pods := link.cache(Scope{}).Pods()
		changes := recordChanges(pods)
		changes()
		link.cut()
		await(t, "the outage", func() bool { return !pods.Live("shop") })
		server.delete(state.Name{Namespace: "shop", Name: "a"})
		server.put(podIn("shop", "a"))
		server.delete(state.Name{Namespace: "shop", Name: "b"})
		server.compact()

		link.mend()
		await(t, "the new list", func() bool { return pods.Live("shop") })
		wantChanges(t, changes(), "delete a", "add a", "delete b")
		wantContents(t, pods, "a c", state.Live)
	})
}

func TestAFailedListIsAnOutcomeAndIsTriedAgain(t *testing.T) {
	withPods(t, func(t *testing.T, _ *apiServer, link *connection) {
		link.intercept(func(request *http.Request) (*http.Response, error) {
			if isList(request) {
				return errorResponse(apierrors.NewInternalError(errors.New("etcd is down"))), nil
			}
			return nil, nil
		})
		cache := link.cache(Scope{})
		pods := cache.Pods()
		if err := cache.WaitSynced(t.Context()); err != nil {
			t.Fatal(err)
		}
		wantContents(t, pods, "", state.Stale)

		link.mend()
		await(t, "the list", func() bool { return pods.Live("shop") })
		wantContents(t, pods, "a b c", state.Live)
	})
}

func TestAForbiddenClusterWideListFallsBackToTheHomeNamespace(t *testing.T) {
	withPods(t, func(t *testing.T, _ *apiServer, link *connection) {
		link.intercept(forbid(func(path string) bool { return path == "/api/v1/pods" }))
		pods := link.cache(Scope{Home: "shop"}).Pods()
		if err := pods.WaitSynced(t.Context()); err != nil || !pods.Live("shop") {
			t.Fatalf("WaitSynced gives %v while the home namespace is %v", err, pods.State("shop"))
		}
		wantContents(t, pods, "a b", state.Live)
		if source := pods.State("bank"); source != state.Forbidden {
			t.Errorf("another namespace is %v", source)
		}
	})
}

func TestAnInformerFollowsItsPermission(t *testing.T) {
	withPods(t, func(t *testing.T, _ *apiServer, link *connection) {
		pods := link.cache(Scope{Namespaces: []string{"shop"}}).Pods()
		wantContents(t, pods, "a b", state.Live)
		link.cut()
		link.intercept(forbid(func(path string) bool { return strings.HasSuffix(path, "/pods") }))
		await(t, "the refusal", func() bool { return pods.State("shop") == state.Forbidden })
		wantContents(t, pods, "", state.Forbidden)

		link.mend()
		await(t, "the permission", func() bool { return pods.Live("shop") })
		wantContents(t, pods, "a b", state.Live)
	})
}

func TestCachedPodsHoldNoPassword(t *testing.T) {
	withPods(t, func(t *testing.T, server *apiServer, link *connection) {
		withPassword := func(name string) *corev1.Pod {
			pod := podIn("vault", name)
			pod.Annotations = map[string]string{corev1.LastAppliedConfigAnnotation: "hunter2"}
			pod.Spec.Containers = []corev1.Container{{
				Image: "redis:7.0", Args: []string{"--requirepass", "hunter2"}, Env: []corev1.EnvVar{{Name: "PASSWORD", Value: "hunter2"}},
			}}
			return pod
		}
		server.put(withPassword("listed"))
		pods := link.cache(Scope{}).Pods()
		synctest.Wait()
		server.put(withPassword("watched"))
		synctest.Wait()
		for _, name := range []string{"listed", "watched"} {
			pod, _ := pods.Get("vault", name)
			if text := pod.String(); strings.Contains(text, "hunter2") || !strings.Contains(text, "redis:7.0") {
				t.Errorf("the %s pod is %s", name, text)
			}
		}
	})
}

func TestACustomResourceIsWatchedOnceItsCRDIsInstalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newAPIServer("example.com/v1", "Buoy")
		link := server.connect(t)
		var installed atomic.Bool
		link.intercept(func(request *http.Request) (*http.Response, error) {
			switch request.URL.Path {
			case "/apis":
				var list metav1.APIGroupList
				if installed.Load() {
					list.Groups = []metav1.APIGroup{{Versions: []metav1.GroupVersionForDiscovery{{GroupVersion: "example.com/v1"}}}}
				}
				return jsonResponse(http.StatusOK, list), nil
			case "/apis/example.com/v1":
				return jsonResponse(http.StatusOK, metav1.APIResourceList{APIResources: []metav1.APIResource{{Name: "buoys"}}}), nil
			}
			return nil, nil
		})
		buoys := link.cache(Scope{}).Custom(schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "buoys"}, nil)
		wantContents(t, buoys, "", state.NotInstalled)

		installed.Store(true)
		server.put(&unstructured.Unstructured{Object: map[string]any{"metadata": map[string]any{"namespace": "shop", "name": "red"}}})
		await(t, "discovery", func() bool { return buoys.Live("shop") })
		wantContents(t, buoys, "red", state.Live)
	})
}
