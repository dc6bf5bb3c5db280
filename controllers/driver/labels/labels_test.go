package labels

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8slabels "k8s.io/apimachinery/pkg/labels"

	"github.com/ballast-ops/ballast/internal/state"
)

func podWith(t *testing.T, name, labelText string) *corev1.Pod {
	set, err := k8slabels.ConvertSelectorToLabelsMap(labelText)
	if err != nil {
		t.Fatal(err)
	}
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: set}}
}

func TestEveryOperatorsLabelsAreRead(t *testing.T) {
	own := New([]state.RoleLabel{{Label: "acme/role", Primary: []string{"writer"}, GroupBy: "acme/db"}})
	for _, c := range []struct{ shared, primary, other, want string }{
		{"cnpg.io/cluster=db", "cnpg.io/instanceRole=primary", "cnpg.io/instanceRole=replica", "primary replica"},
		{"cnpg.io/cluster=db", "role=primary", "role=unhealthy", "primary unhealthy"},
		{"cluster-name=db", "spilo-role=master", "spilo-role=replica", "master replica"},
		{"cluster-name=db", "role=primary", "role=replica", "primary replica"},
		{crunchyPrefix + "cluster=db", crunchyPrefix + "role=master", crunchyPrefix + "role=replica", "master replica"},
		{"app=db,role=leader", "redis-role=master", "redis-role=slave", "master slave"},
		{"redisfailovers.databases.spotahome.com/name=db", "redisfailovers-role=master", "redisfailovers-role=slave", "master slave"},
		{"app.kubernetes.io/instance=db", "mysql.percona.com/primary=true", "x=y", "primary replica"},
		{"app.kubernetes.io/instance=db", "moco.cybozu.com/role=primary", "moco.cybozu.com/role=replica", "primary replica"},
		{"app.kubernetes.io/instance=db", "vault-active=true,vault-sealed=false", "vault-active=false", "active standby"},
		{"app.kubernetes.io/instance=db", "vault-active=true", "vault-active=false,vault-sealed=true", "active sealed"},
		{"app.kubernetes.io/instance=db", "isMaster=true", "x=y", "master replica"},
		{"app.kubernetes.io/instance=db,app.kubernetes.io/name=postgresql", "app.kubernetes.io/component=primary", "app.kubernetes.io/component=read", "primary read"},
		{"app=db,app.kubernetes.io/name=dragonfly", "role=master", "role=replica", "master replica"},
		{instanceLabel + "=db", KubeBlocksRole + "=leader", KubeBlocksRole + "=follower", "leader follower"},
		{"acme/db=db", "acme/role=writer", "acme/role=reader", "writer reader"},
	} {
		pods := []*corev1.Pod{podWith(t, "first", c.shared+","+c.primary), podWith(t, "second", c.shared+","+c.other)}
		rows := own.Roles(pods)
		if got := rows[0].Name + " " + rows[1].Name; got != c.want || !rows[0].Primary || rows[1].Primary || rows[0].Label == "" || own.WorkloadOf(pods[0]) != "db" {
			t.Errorf("%s: roles %q in workload %q, want %q; rows %+v", c.primary, got, own.WorkloadOf(pods[0]), c.want, rows)
		}
	}
	for _, text := range []string{"role=master,app=web", crunchyPrefix + "role=pgbouncer," + crunchyPrefix + "cluster=db", "app.kubernetes.io/component=primary"} {
		if workload := New(nil).WorkloadOf(podWith(t, "web-0", text)); workload != "" {
			t.Errorf("%s is taken for a member of %s", text, workload)
		}
	}
}

func TestTheParentIsFoundByOwnerThenLabelThenName(t *testing.T) {
	pod := podWith(t, "db-big-0", KubeBlocksRole+"=leader")
	if got := New(nil).WorkloadOf(pod); got != "db-big" {
		t.Errorf("by name: %s", got)
	}
	if pod.Labels[instanceLabel] = "labelled"; New(nil).WorkloadOf(pod) != "labelled" {
		t.Errorf("by label: %s", New(nil).WorkloadOf(pod))
	}
	if pod.OwnerReferences = []metav1.OwnerReference{{Kind: "InstanceSet", Name: "db", Controller: new(true)}}; New(nil).WorkloadOf(pod) != "db" {
		t.Errorf("by owner: %s", New(nil).WorkloadOf(pod))
	}
}
