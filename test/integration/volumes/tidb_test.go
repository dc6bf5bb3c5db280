//go:build integration

package volumes

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

const basicCluster = `
apiVersion: pingcap.com/v1alpha1
kind: TidbCluster
metadata: {name: basic}
spec:
  version: v8.5.7
  pd: {replicas: 1, requests: {storage: 1Gi}}
  tikv:
    replicas: 2
    requests: {storage: 10Gi}
    storageVolumes:
      - {name: wal, storageSize: 2Gi, mountPath: /wal}
`

var (
	tidbClusters = schema.GroupVersionResource{Group: "pingcap.com", Version: "v1alpha1", Resource: "tidbclusters"}
	installTidb  sync.Once
)

func (s *scene) clusters() dynamic.ResourceInterface {
	installTidb.Do(func() {
		crd := "testdata/tidbclusters.yaml"
		if upstream := os.Getenv("BALLAST_UPSTREAM"); upstream != "" {
			crd = filepath.Join(upstream, "tidb-operator/crds/pingcap.com_tidbclusters.yaml.gz")
		}
		sandboxtest.InstallCRD(s.t, crd)
	})
	return sandboxtest.Dynamic(s.t).Resource(tidbClusters).Namespace(s.Namespace)
}

func (s *scene) createCluster(manifest string) *unstructured.Unstructured {
	s.t.Helper()
	object := &unstructured.Unstructured{}
	s.must(nil, yaml.Unmarshal([]byte(manifest), &object.Object))
	object.SetNamespace(s.Namespace)
	created, err := s.clusters().Create(s.t.Context(), object, metav1.CreateOptions{})
	s.must(created, err)
	return created
}

// member makes a StatefulSet as the operator would have.
func (s *scene) member(cluster *unstructured.Unstructured, member string, replicas int32, claims ...sandboxtest.Claim) {
	s.t.Helper()
	sandboxtest.StatefulSet(s.t, s.client, s.Namespace, cluster.GetName()+"-"+member, sandboxtest.StatefulSetSpec{
		Replicas: replicas, Claims: claims, Mutate: func(set *appsv1.StatefulSet) {
			set.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(cluster, cluster.GroupVersionKind())}
			set.Spec.Template.Labels["app.kubernetes.io/component"] = member
		},
	})
}

// tidb makes tc/basic. Its PVCs sort as tikv-basic-tikv-0 and -1, then tikv-wal-basic-tikv-0 and -1.
func (s *scene) tidb() *unstructured.Unstructured {
	s.t.Helper()
	cluster := s.createCluster(basicCluster)
	s.member(cluster, "tikv", 2, sandboxtest.Claim{Name: "tikv", Size: "10Gi"}, sandboxtest.Claim{Name: "tikv-wal", Size: "2Gi"})
	return cluster
}

func (s *scene) patchCluster(patch string) {
	s.t.Helper()
	s.must(s.clusters().Patch(s.t.Context(), "basic", types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
}

func (s *scene) tikvSpec() any {
	s.t.Helper()
	cluster, err := s.clusters().Get(s.t.Context(), "basic", metav1.GetOptions{})
	s.must(cluster, err)
	size, _, _ := unstructured.NestedString(cluster.Object, "spec", "tikv", "requests", "storage")
	extra, _, _ := unstructured.NestedSlice(cluster.Object, "spec", "tikv", "storageVolumes")
	return fmt.Sprint(size, " ", extra[0].(map[string]any)["storageSize"])
}

// operatorRuns is seen from every namespace, so its tests cannot be parallel.
func (s *scene) operatorRuns() {
	leases := s.client.CoordinationV1().Leases(s.Namespace)
	s.must(leases.Create(s.t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: "tidb-controller-manager"},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("operator"), RenewTime: new(metav1.NowMicro())},
	}, metav1.CreateOptions{}))
	s.t.Cleanup(func() {
		s.must(nil, leases.Delete(context.Background(), "tidb-controller-manager", metav1.DeleteOptions{}))
	})
}

func (s *scene) operatorGrows(claim, size string) {
	s.patchClaim(claim, fmt.Sprintf(`{"spec":{"resources":{"requests":{"storage":%q}}}}`, size))
}

func tikvArgs(more ...string) []string {
	return append([]string{"resize", "tc/basic", "--member", "tikv", "--volume", "tikv", "--size", "20Gi", "--yes"}, more...)
}

func TestWithNoOperatorBallastDoesItAll(t *testing.T) {
	s := parallelScene(t)
	cluster := s.tidb()
	before := s.identities()
	s.refuses("--member tikv --volume tikv, --member tikv --volume tikv-wal", "tc/basic", "--member", "tikv", "--size", "5Gi")
	s.refuses("no such volume", "tc/basic", "--member", "tiflash", "--size", "5Gi")
	s.refuses("cannot shrink", tikvArgs("--size", "5Gi")[1:]...)
	s.Must("resize", "tc/basic", "--member", "tikv", "--volume", "wal", "--size", "5Gi", "--yes")
	s.equal("spec", s.tikvSpec(), "10Gi 5Gi")
	s.equal("sizes", s.sizes(), "10Gi/10Gi 10Gi/10Gi 5Gi/5Gi 5Gi/5Gi")
	s.equal("templates", s.templates("basic-tikv"), "[10Gi 5Gi]")
	s.equal("owned by the TidbCluster", metav1.IsControlledBy(s.set("basic-tikv"), cluster), true)
	s.equal("pods and PVCs", s.identities(), before)
	s.Expect(0, "ballast resize tc/basic -n "+s.Namespace+" --member tikv", "resize", "sts/basic-tikv", "--volume", "tikv", "--size", "20Gi", "--dry-run")

	s.patchCluster(`{"spec":{"tikv":{"limits":{"storage":"10Gi"}}}}`)
	s.Expect(0, "spec.tikv.limits.storage", tikvArgs("--dry-run")...)
	s.patchCluster(`{"spec":{"paused":true}}`)
	s.refuses("is paused", tikvArgs()[1:]...)
}

func TestBesideTheOperatorOnlyTheResourceIsEdited(t *testing.T) {
	s := newScene(t)
	s.tidb()
	s.operatorRuns()
	resize := s.Start(tikvArgs("--manage", "volumes")...)
	resize.WaitFor("0/2 PVCs  tikv-basic-tikv-0: waiting for the TiDB operator")
	s.equal("spec", s.tikvSpec(), "20Gi 2Gi")
	s.operatorGrows("tikv-basic-tikv-0", "20Gi")
	resize.WaitFor("1/2 PVCs")
	s.operatorGrows("tikv-basic-tikv-1", "20Gi")
	s.ends(resize, 0, "2 PVCs at 20Gi")
	s.equal("wrote to PVCs or the StatefulSet", s.wroteTo("persistentvolumeclaims") || s.wroteTo("statefulsets"), false)

	s.patchCluster(`{"spec":{"enablePVCReplace":true}}`)
	s.refuses("would replace the disks", tikvArgs("--size", "30Gi")[1:]...)
}

func TestAnOperatorThatReturnsIsLeftTheRest(t *testing.T) {
	s := newScene(t)
	s.tidb()
	old := s.set("basic-tikv")
	s.killAfter("PATCH-persistentvolumeclaims-2", tikvArgs()...)

	s.operatorDeployed("-features=VolumeReplacing=true")
	resize := s.Start(tikvArgs()...)
	resize.WaitFor("tikv-basic-tikv-1: waiting for the TiDB operator")
	s.operatorGrows("tikv-basic-tikv-1", "20Gi")
	s.ends(resize, 0)
	s.equal("the StatefulSet", s.set("basic-tikv").UID, old.UID)
	s.refuses("would replace the disks", tikvArgs("--size", "30Gi")[1:]...)
}

func TestAnOperatorThatCannotBeLookedForCountsAsRunning(t *testing.T) {
	s := parallelScene(t)
	s.tidb()
	everything := []rbacv1.PolicyRule{{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"*"}}}
	user := harness.NewUser(t, sandboxtest.ServiceAccountKubeconfig(t, s.Namespace, everything), s.Namespace)
	s.says(user.Must(tikvArgs("--dry-run")...), "taken to be running", "Watch the operator")
	user.Must(tikvArgs("--manage", "volumes")...)
	s.equal("templates", s.templates("basic-tikv"), "[20Gi 2Gi]")
}

func TestManageFollowsOthersEdits(t *testing.T) {
	s := parallelScene(t)
	s.tidb()
	before := s.identities()
	s.patchCluster(`{"spec":{"tikv":{"requests":{"storage":"20Gi"},"storageVolumes":[{"name":"wal","storageSize":"100GB","mountPath":"/wal"}]}}}`)
	s.equal("phases with nobody at work", s.phases(), "Preparing Preparing CannotModify CannotModify")
	s.hasReason("tikv-wal-basic-tikv-0", "spec.tikv.storageVolumes[0].storageSize")

	s.killAfter("DELETE-statefulsets-1", "--no-ui", "--manage", "volumes")
	s.awaitNoSet("basic-tikv")
	s.colleague().Start("--no-ui", "--manage", "volumes")
	s.eventually("the operation", func() any { return s.lastOperation().State }, "done")
	s.equal("sizes", s.sizes(), "20Gi/20Gi 20Gi/20Gi 2Gi/2Gi 2Gi/2Gi")
	s.equal("templates", s.templates("basic-tikv"), "[20Gi 2Gi]")

	s.patchCluster(`{"spec":{"tikv":{"requests":{"storage":"30Gi"},"storageVolumes":[{"name":"wal","storageSize":"3Gi","mountPath":"/wal"}]}}}`)
	s.eventually("phases", s.phases, "Pending Pending Modified Modified")
	s.hasReason("tikv-basic-tikv-0", "cool-down until")
	s.equal("sizes", s.sizes(), "20Gi/20Gi 20Gi/20Gi 3Gi/3Gi 3Gi/3Gi")
	s.equal("pods and PVCs", s.identities(), before)
}

func TestManageLeavesAShrinkAlone(t *testing.T) {
	s := parallelScene(t)
	s.tidb()
	s.patchCluster(`{"spec":{"tikv":{"requests":{"storage":"5Gi"},"storageVolumes":[{"name":"wal","storageSize":"3Gi","mountPath":"/wal"}]}}}`)
	s.Start("--no-ui", "--manage", "volumes")
	s.eventually("phases", s.phases, "CannotModify CannotModify Modified Modified")
	s.eventually("the operation", func() any { return s.lastOperation().State }, "done")
	s.equal("templates", s.templates("basic-tikv"), "[10Gi 3Gi]")
}

// TestUpstreamManifestsGiveTheRightVolumes resizes each volume, so the real schema judges each patch.
func TestUpstreamManifestsGiveTheRightVolumes(t *testing.T) {
	want := map[string]string{
		"advanced-pump-ticdc.yaml": "pd:pd:10Gi tikv:tikv:100Gi pump:data:1Gi",
		"aws.yaml":                 "pd:pd:10Gi tikv:tikv:100Gi",
		"eks-gp2.yaml":             "pd:pd:5Gi tikv:tikv:5Gi",
		"multi-volume-tikv.yaml":   "pd:pd:10Gi tikv:tikv:100Gi tikv:tikv-wal:2Gi tikv:tikv-titan:2Gi",
		"tiflash.yaml":             "pd:pd:10Gi tikv:tikv:100Gi tiflash:data0:100Gi",
		"tiproxy.yaml":             "pd:pd:1Gi tikv:tikv:1Gi",
	}
	paths, _ := filepath.Glob(filepath.Join(sandboxtest.Upstream(t), "tidb-operator/examples/*.yaml"))
	if len(paths) != len(want) {
		t.Fatalf("found %v, but know of %d manifests", paths, len(want))
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			s := parallelScene(t)
			manifest, err := os.ReadFile(path)
			s.must(manifest, err)
			cluster := s.createCluster(string(manifest))
			target := "tc/" + cluster.GetName()
			var choices []string
			claims := map[string][]sandboxtest.Claim{}
			for _, volume := range strings.Fields(want[filepath.Base(path)]) {
				parts := strings.Split(volume, ":")
				choices = append(choices, "--member "+parts[0]+" --volume "+parts[1])
				claims[parts[0]] = append(claims[parts[0]], sandboxtest.Claim{Name: parts[1], Size: parts[2]})
			}
			refusal := s.Expect(2, "several volumes", "resize", target, "--size", "+1Gi", "--yes").Stderr
			s.equal("volumes", regexp.MustCompile(`--member \w+ --volume [\w-]+`).FindAllString(refusal, -1), choices)
			for member, templates := range claims {
				s.member(cluster, member, 1, templates...)
				for _, template := range templates {
					args := []string{"resize", target, "--member", member, "--volume", template.Name, "--yes", "--size"}
					s.Expect(0, "nothing to do", append(args, template.Size)...)
					s.Expect(0, "Set volume "+template.Name, append(args, "200Gi")...)
					s.Expect(0, "nothing to do", append(args, "200Gi")...)
				}
			}
		})
	}
}
