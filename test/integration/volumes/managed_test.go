//go:build integration

package volumes

import (
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/test/harness"
)

const underFlux = `{"metadata":{"labels":{"kustomize.toolkit.fluxcd.io/name":"apps","kustomize.toolkit.fluxcd.io/namespace":"infra"}}}`

func TestAManagedStatefulSetIsLeftAlone(t *testing.T) {
	s := parallelScene(t)
	old := s.database(1, "", retention("Delete"))
	for i, c := range []struct{ metadata, writer, want string }{
		{`"labels":{"kustomize.toolkit.fluxcd.io/name":"apps","kustomize.toolkit.fluxcd.io/namespace":"infra"}`, "", "`flux suspend kustomization apps -n infra --context ballast-demo`"},
		{`"labels":{"helm.toolkit.fluxcd.io/name":"db"},"annotations":{"meta.helm.sh/release-name":"db"}`, "", "Flux HelmRelease db manages"},
		{`"annotations":{"argocd.argoproj.io/tracking-id":"shop:apps/StatefulSet:shop/db"}`, "", "Argo CD application shop manages"},
		{`"labels":{"app.kubernetes.io/instance":"shop","app.kubernetes.io/managed-by":"Helm"}`, "", "app.kubernetes.io/instance=shop"},
		{`"labels":{"application":"spilo","cluster-name":"acid"}`, "", "set spec.volume.size in postgresql/acid"},
		{`"labels":{"application":"spilo","cluster-name":"acid","kustomize.toolkit.fluxcd.io/name":"apps"}`, "", "postgresql/acid"},
		{`"labels":{"app.kubernetes.io/managed-by":"some-operator"}`, "", "some-operator manages"},
		{`"labels":{"own":"key"}`, "argocd-controller", "argocd-controller manages"},
	} {
		s.patchSet("db", `{"metadata":{"labels":null,"annotations":null}}`)
		s.must(s.client.AppsV1().StatefulSets(s.Namespace).Patch(t.Context(), "db", types.MergePatchType, []byte(`{"metadata":{`+c.metadata+`}}`), metav1.PatchOptions{FieldManager: c.writer}))
		size := fmt.Sprint(11+i, "Gi")
		s.Expect(0, c.want, "resize", "sts/db", "--size", size, "--yes")
		s.equal("sizes", s.sizes(), size+"/"+size)
		s.equal("the StatefulSet under "+c.metadata, fmt.Sprint(s.set("db").UID, s.templates("db")), old.UID+"[10Gi]")
	}
}

func TestUnderGitOpsCheckLeadsToTheSafeOrder(t *testing.T) {
	s := parallelScene(t)
	old := s.database(2, "", retention("Delete"))
	s.patchSet("db", underFlux)
	before := s.identities()
	s.Must("resize", "pvc/data-db-0", "--size", "20Gi", "--yes")
	fix := func(code int, finding string) []string {
		output := s.Expect(code, finding, "check").Stdout
		_, command, _ := strings.Cut(output, "fix  ballast ")
		return append(strings.Fields(strings.Split(command, "\n")[0]), "--yes")
	}
	s.Must(fix(1, "volumes differ")...)
	s.equal("sizes", s.sizes(), "20Gi/20Gi 20Gi/20Gi")
	last := fmt.Sprintf("resize sts/db -n %s --volume data --size 20Gi --recreate --context ballast-demo", s.Namespace)
	s.says(s.Must(fix(0, "warning    sts/db")...), "1. Suspend the sync", "2. In Git, set spec.resources.requests.storage: 20Gi in volumeClaimTemplates[data]", "3. Run `ballast "+last+"`")
	s.equal("the StatefulSet after every fix", s.set("db").UID, old.UID)

	s.Expect(0, "can delete the pods and PVCs", append(strings.Fields(last), "--yes")...)
	s.isWhole(before, true)
	s.equal("findings", harness.Checks(s.User), "")
}

func TestAStatefulSetThatComesUnderGitOpsMeanwhileIsLeftAlone(t *testing.T) {
	s := parallelScene(t)
	old := s.database(1, "", nil)
	process, _ := s.interrupt("POST-secrets-1", func(*harness.Process) { s.patchSet("db", underFlux) }, resizeArgs...)
	s.ends(process, 0, "Flux Kustomization apps manages sts/db")
	s.equal("the StatefulSet", s.set("db").UID, old.UID)
	s.hasNoCopy()
}

func TestAnOnDeleteSetWithAPendingTemplateIsResized(t *testing.T) {
	s := parallelScene(t)
	s.database(2, "", func(set *appsv1.StatefulSet) {
		set.Spec.UpdateStrategy = appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType}
	})
	before := s.identities()
	s.patchSet("db", `{"spec":{"template":{"metadata":{"annotations":{"cfg":"2"}}}}}`)
	s.Must(resizeArgs...)
	s.isWhole(before, false)
	s.equal("the pending template", s.set("db").Spec.Template.Annotations["cfg"], "2")
}

func TestARolloutThatIsStuckNamesItsPod(t *testing.T) {
	s := parallelScene(t)
	s.database(2, "", nil)
	s.patchSet("db", `{"spec":{"template":{"metadata":{"annotations":{"sandbox.ballast.ops/unready":"true"}}}}}`)
	s.eventually("the first new pod", func() any {
		status := s.set("db").Status
		return fmt.Sprint(status.UpdatedReplicas, status.ReadyReplicas)
	}, "1 1")
	s.refuses("with db-0 still to be replaced; waiting ends only once db-1 is Ready", "sts/db", "--size", "20Gi")
}

func TestTheConsoleShowsTheWholeSafeOrder(t *testing.T) {
	s := parallelScene(t)
	s.database(2, "", nil)
	s.patchSet("db", underFlux)
	s.resizeInConsole().See(`Result`, `2 PVCs at 20Gi`, `--recreate`, `fetched[\s│]+that[\s│]+commit`)
}

func TestCommandsInRowsAndLogsCarryTheirContext(t *testing.T) {
	s := parallelScene(t)
	s.database(1, "", nil)
	s.patchSet("db", underFlux)
	const want = "--recreate --context ballast-demo`"
	s.killAfter("PATCH-persistentvolumeclaims-1", resizeArgs...)
	s.Headless("--adopt").WaitFor(want)
	for _, list := range []string{"operations -o wide", "operations -o json", "timeline", "timeline -o yaml"} {
		s.eventually(list, func() any {
			output := s.Must(append([]string{"get"}, strings.Fields(list)...)...).Stdout
			return strings.Contains(strings.Join(strings.Fields(output), " "), want)
		}, true)
	}
	screen := s.Open(160, 50, "--view", "timeline")
	screen.See("resize done")
	screen.Type("/resize done\r")
	screen.See(`--recreate\s+--context\s+ballast-demo`)
}
