//go:build integration

// Package volumes tests resizing through the whole program, on the sandbox.
package volumes

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so more can run at once than there are cores.
	_ = flag.Set("test.parallel", "6")
	os.Exit(harness.Main(m))
}

// scene is a fresh namespace, and an administrator who reaches it through a proxy.
type scene struct {
	*harness.User
	t      *testing.T
	client kubernetes.Interface
	proxy  *sandboxtest.Proxy
}

func newScene(t *testing.T) *scene {
	proxy := sandboxtest.NewProxy(t, sandboxtest.Shared(t).RESTConfig())
	return &scene{harness.NewUser(t, proxy.Kubeconfig(), sandboxtest.Namespace(t)), t, sandboxtest.Client(t), proxy}
}

func parallelScene(t *testing.T) *scene {
	t.Parallel()
	return newScene(t)
}

// colleague has a link and a state folder of their own.
func (s *scene) colleague() *harness.User {
	return harness.NewUser(s.t, sandboxtest.Shared(s.t).Kubeconfig(), s.Namespace)
}

func (s *scene) must(_ any, err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *scene) equal(what string, got, want any) {
	s.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		s.t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (s *scene) eventually(what string, get func() any, want any) {
	s.t.Helper()
	sandboxtest.Eventually(s.t, what, func() error {
		if got := get(); fmt.Sprint(got) != fmt.Sprint(want) {
			return fmt.Errorf("got %v, want %v", got, want)
		}
		return nil
	})
}

func (s *scene) says(result harness.Result, texts ...string) {
	s.t.Helper()
	for _, text := range texts {
		if !strings.Contains(result.Output(), text) {
			s.t.Fatalf("no %q in:\n%s", text, result.Output())
		}
	}
}

func (s *scene) ends(process *harness.Process, code int, texts ...string) {
	s.t.Helper()
	result := process.Wait()
	if result.Code != code {
		s.t.Fatalf("exit code %d, want %d:\n%s", result.Code, code, result.Output())
	}
	s.says(result, texts...)
}

// database makes sts/db with a 10Gi template "data".
func (s *scene) database(replicas int32, class string, mutate func(*appsv1.StatefulSet)) *appsv1.StatefulSet {
	s.t.Helper()
	return sandboxtest.StatefulSet(s.t, s.client, s.Namespace, "db", sandboxtest.StatefulSetSpec{
		Replicas: replicas, Claims: []sandboxtest.Claim{{Name: "data", Size: "10Gi", Class: class}}, Mutate: mutate,
	})
}

func (s *scene) set(name string) *appsv1.StatefulSet {
	s.t.Helper()
	set, err := s.client.AppsV1().StatefulSets(s.Namespace).Get(s.t.Context(), name, metav1.GetOptions{})
	s.must(set, err)
	return set
}

func (s *scene) patchSet(name, patch string) {
	s.t.Helper()
	s.must(s.client.AppsV1().StatefulSets(s.Namespace).Patch(s.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
	s.eventually("the controller to see the edit", func() any { set := s.set(name); return set.Status.ObservedGeneration == set.Generation }, true)
}

func (s *scene) templates(name string) (sizes []string) {
	s.t.Helper()
	for _, template := range s.set(name).Spec.VolumeClaimTemplates {
		sizes = append(sizes, template.Spec.Resources.Requests.Storage().String())
	}
	return sizes
}

func (s *scene) claims() []corev1.PersistentVolumeClaim {
	s.t.Helper()
	list, err := s.client.CoreV1().PersistentVolumeClaims(s.Namespace).List(s.t.Context(), metav1.ListOptions{})
	s.must(list, err)
	return list.Items
}

func (s *scene) claim(name string) *corev1.PersistentVolumeClaim {
	s.t.Helper()
	claim, err := s.client.CoreV1().PersistentVolumeClaims(s.Namespace).Get(s.t.Context(), name, metav1.GetOptions{})
	s.must(claim, err)
	return claim
}

func (s *scene) patchClaim(name, patch string, subresource ...string) {
	s.t.Helper()
	s.must(s.client.CoreV1().PersistentVolumeClaims(s.Namespace).Patch(s.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...))
}

// sizes gives REQUEST/CAPACITY of every PVC, by name.
func (s *scene) sizes() any {
	var sizes []string
	for _, claim := range s.claims() {
		sizes = append(sizes, claim.Spec.Resources.Requests.Storage().String()+"/"+claim.Status.Capacity.Storage().String())
	}
	return strings.Join(sizes, " ")
}

func (s *scene) pods() []corev1.Pod {
	s.t.Helper()
	list, err := s.client.CoreV1().Pods(s.Namespace).List(s.t.Context(), metav1.ListOptions{})
	s.must(list, err)
	return list.Items
}

// identities changes if any pod or PVC is replaced, restarted or being deleted.
func (s *scene) identities() (all []string) {
	for _, pod := range s.pods() {
		all = append(all, fmt.Sprint(pod.Name, pod.UID, pod.DeletionTimestamp, pod.Status.ContainerStatuses[0].RestartCount))
	}
	for _, claim := range s.claims() {
		all = append(all, fmt.Sprint(claim.Name, claim.UID, claim.DeletionTimestamp))
	}
	return all
}

// writes lists what ballast has tried to change, less dry runs.
func (s *scene) writes() (writes []string) {
	for _, request := range s.proxy.Requests() {
		if request.Write && !request.DryRun {
			writes = append(writes, request.Method+" "+request.Path)
		}
	}
	return writes
}

func (s *scene) wroteTo(resource string) bool {
	return slices.ContainsFunc(s.writes(), func(write string) bool { return strings.Contains(write, "/"+resource) })
}

// refuses runs a resize that must exit 2 having written nothing.
func (s *scene) refuses(text string, args ...string) {
	s.t.Helper()
	before := len(s.writes())
	s.Expect(2, text, append([]string{"resize", "--yes"}, args...)...)
	s.equal("writes of a refused resize", s.writes()[before:], "[]")
}

func (s *scene) rows() map[string]state.Volume {
	rows := map[string]state.Volume{}
	for _, row := range harness.Get[state.Volume](s.User, "volumes") {
		rows[row.Claim] = row
	}
	return rows
}

func (s *scene) phases() any {
	var phases []string
	rows := s.rows()
	for _, name := range slices.Sorted(maps.Keys(rows)) {
		phases = append(phases, string(rows[name].Phase))
	}
	return strings.Join(phases, " ")
}

func (s *scene) hasReason(claim, text string) {
	s.t.Helper()
	if row := s.rows()[claim]; !strings.Contains(row.Reason, text) {
		s.t.Fatalf("no %q in the reason of %+v", text, row)
	}
}

func (s *scene) lastOperation() state.Operation {
	s.t.Helper()
	operations := harness.Get[state.Operation](s.colleague(), "operations")
	if len(operations) == 0 {
		s.t.Fatal("no operation")
	}
	return operations[0]
}

// class makes a storage class that no driver serves, so that the test decides when a volume has grown.
func (s *scene) class(name, provisioner string, parameters map[string]string) string {
	s.t.Helper()
	name = s.Namespace + "-" + name
	s.must(s.client.StorageV1().StorageClasses().Create(s.t.Context(), &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: provisioner, Parameters: parameters, AllowVolumeExpansion: new(true),
	}, metav1.CreateOptions{}))
	return name
}

// disk makes the PersistentVolume that a PVC of that name will bind to.
func (s *scene) disk(claim, class, size string, source corev1.PersistentVolumeSource) {
	s.t.Helper()
	s.must(s.client.CoreV1().PersistentVolumes().Create(s.t.Context(), &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: s.Namespace + "-" + claim},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			StorageClassName: class, ClaimRef: &corev1.ObjectReference{Namespace: s.Namespace, Name: claim}, PersistentVolumeSource: source,
		},
	}, metav1.CreateOptions{}))
}

func csi(driver, handle string) corev1.PersistentVolumeSource {
	return corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: handle}}
}

// stalledDatabase is a database whose volumes grow only by deliver.
func (s *scene) stalledDatabase(replicas int32) {
	s.t.Helper()
	class := s.class("manual", "manual.example.com", nil)
	for i := range replicas {
		s.disk(fmt.Sprint("data-db-", i), class, "10Gi", csi("manual.example.com", "disk"))
	}
	s.database(replicas, class, nil)
}

// deliver plays the driver, once the PVC asks for the size.
func (s *scene) deliver(claim, size string) {
	s.t.Helper()
	s.eventually("the request of "+claim, func() any { return s.claim(claim).Spec.Resources.Requests.Storage() }, size)
	s.patchClaim(claim, fmt.Sprintf(`{"status":{"capacity":{"storage":%q}}}`, size), "status")
}

// bareClaim makes a PVC of no StatefulSet.
func (s *scene) bareClaim(name, class, size string) {
	s.t.Helper()
	s.must(s.client.CoreV1().PersistentVolumeClaims(s.Namespace).Create(s.t.Context(), &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, StorageClassName: &class,
			Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}},
		},
	}, metav1.CreateOptions{}))
}

func (s *scene) awaitBound(name string) {
	s.t.Helper()
	s.eventually(name+" to bind", func() any { return s.claim(name).Status.Phase }, corev1.ClaimBound)
}
