// Package labels is the driver of last resort. It reads roles from the labels that operators put on
// pods, and knows nothing of replication.
package labels

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// Driver implements workload.Driver.
type Driver struct{ conventions []convention }

// New puts the user's labels ahead of the built-in ones.
func New(own []state.RoleLabel) *Driver {
	d := &Driver{}
	for _, label := range own {
		d.conventions = append(d.conventions, convention{RoleLabel: label})
	}
	d.conventions = append(d.conventions, builtIn...)
	return d
}

// GroupOf is WorkloadOf, and also groups bare pods by their names, by which a ReplicatedStateMachine
// may find them.
func (d Driver) GroupOf(pod *corev1.Pod) state.Name {
	name := d.WorkloadOf(pod)
	if name == "" && metav1.GetControllerOfNoCopy(pod) == nil {
		name, _ = kube.SplitOrdinal(pod.Name)
	}
	return state.Name{Namespace: pod.Namespace, Name: name}
}

// Role is what a pod's labels say.
type Role struct {
	// Name is the role, and Label the key that it was read from.
	Name, Label string
	Primary     bool
	// Current is false for a label that is set once, and says nothing of the live role.
	Current bool
	// Elects is true where the label implies exactly one primary.
	Elects bool
}

// followerNames imply a leader. Without its parent, any other KubeBlocks role may not.
var followerNames = []string{"follower", "secondary", "slave", "replica", "learner", "candidate"}

// Roles reads the pods of one workload. One with no label is judged by its peers' convention.
func (d Driver) Roles(pods []*corev1.Pod) []Role {
	var shared *convention
	for _, pod := range pods {
		if c := d.conventionOf(pod); c != nil && (shared == nil || len(shared.Primary) == 0) {
			shared = c
		}
	}
	roles := make([]Role, len(pods))
	for i, pod := range pods {
		c := cmp.Or(d.conventionOf(pod), shared)
		if c == nil {
			continue
		}
		role := &roles[i]
		role.Name, role.Primary = c.read(pod)
		if role.Name != "" {
			role.Label = c.Label
		}
		role.Current = !c.fixed
		role.Elects = role.Current && pod.Labels["redis_setup_type"] != "cluster" && c.Label != redisResourceRole &&
			(c.Label != KubeBlocksRole || role.Primary || slices.Contains(followerNames, role.Name))
	}
	return roles
}

// Detect implements workload.Driver.
func (d Driver) Detect(pods []*corev1.Pod) bool {
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return d.WorkloadOf(pod) != "" })
}

// Observe implements workload.Driver.
func (d Driver) Observe(_ context.Context, _ state.Name, pods []*corev1.Pod) (topology workload.Topology, _ error) {
	for i, role := range d.Roles(pods) {
		member := workload.Member{Name: pods[i].Name, Role: role.Name, Primary: role.Primary}
		if pods[i].Labels["vault-active"]+pods[i].Labels["openbao-active"] != "" {
			member.RestartNote = "Without auto-unseal, " + member.Name + " comes back sealed, and the drill fails unless you unseal it."
		}
		topology.Members, topology.Elects = append(topology.Members, member), topology.Elects || role.Elects
	}
	return topology, nil
}

const (
	// KubeBlocksRole is also the label that ballast writes.
	KubeBlocksRole = "kubeblocks.io/role"
	instanceLabel  = "workloads.kubeblocks.io/instance"
	// redisResourceRole is on the pods of a Redis resource, which has a master for each shard.
	redisResourceRole = "ballast.ops/redis-role"
	crunchyPrefix     = "postgres-operator.crunchydata.com/"
)

// convention is one operator's way to label roles.
type convention struct {
	state.RoleLabel
	// applies is the second sign that a label too common to trust needs.
	applies func(labels map[string]string) bool
	// names translates values that are not a role's name; "" is for peers without the label.
	names map[string]string
	// fixed labels are set once and say nothing of the live role.
	fixed bool
	// notDeployed labels are also put on a Deployment's connection poolers, to route to them.
	notDeployed bool
}

func labelled(label, groupBy string, primary ...string) state.RoleLabel {
	return state.RoleLabel{Label: label, GroupBy: groupBy, Primary: primary}
}

func has(key string, values ...string) func(map[string]string) bool {
	return func(labels map[string]string) bool {
		return labels[key] != "" && (len(values) == 0 || slices.Contains(values, labels[key]))
	}
}

var builtIn = []convention{
	{RoleLabel: labelled(KubeBlocksRole, instanceLabel, "leader", "primary", "master")},
	{RoleLabel: labelled("cnpg.io/instanceRole", "cnpg.io/cluster", "primary")},
	{RoleLabel: labelled("role", "cnpg.io/cluster", "primary"), applies: has("cnpg.io/cluster")},
	{RoleLabel: labelled("spilo-role", "cluster-name", "master", "primary"), notDeployed: true},
	{RoleLabel: labelled("role", "cluster-name", "primary", "master"), applies: has("cluster-name"), notDeployed: true},
	{RoleLabel: labelled(crunchyPrefix+"role", crunchyPrefix+"cluster", "master", "primary"), applies: has(crunchyPrefix+"role", "master", "primary", "replica")},
	{RoleLabel: labelled(redisResourceRole, "", "master", "standalone")},
	{RoleLabel: labelled("k8s.mariadb.com/role", "app.kubernetes.io/instance", "primary")},
	{RoleLabel: labelled("kubedb.com/role", "app.kubernetes.io/instance", "primary"), applies: has("kubedb.com/role", "primary", "standby")},
	{RoleLabel: labelled("redis-role", "app", "master")},
	{RoleLabel: labelled("redisfailovers-role", "redisfailovers.databases.spotahome.com/name", "master")},
	{RoleLabel: labelled("mysql.percona.com/primary", "app.kubernetes.io/instance", "true"), names: map[string]string{"true": "primary", "": "replica"}},
	{RoleLabel: labelled("moco.cybozu.com/role", "app.kubernetes.io/instance", "primary")},
	{RoleLabel: labelled("vault-sealed", "app.kubernetes.io/instance"), applies: has("vault-sealed", "true"), names: map[string]string{"true": "sealed"}},
	{RoleLabel: labelled("vault-active", "app.kubernetes.io/instance", "true"), names: map[string]string{"true": "active", "false": "standby"}},
	{RoleLabel: labelled("openbao-sealed", "app.kubernetes.io/instance"), applies: has("openbao-sealed", "true"), names: map[string]string{"true": "sealed"}},
	{RoleLabel: labelled("openbao-active", "app.kubernetes.io/instance", "true"), names: map[string]string{"true": "active", "false": "standby"}},
	{RoleLabel: labelled("isMaster", "app.kubernetes.io/instance", "true"), names: map[string]string{"true": "master", "": "replica"}},
	{RoleLabel: labelled("role", "app", "master"), applies: func(labels map[string]string) bool {
		return labels["app.kubernetes.io/name"] == "dragonfly" || labels["app.kubernetes.io/part-of"] == "dragonfly"
	}},
	{RoleLabel: labelled("app.kubernetes.io/component", "app.kubernetes.io/instance", "master", "primary"), fixed: true, applies: func(labels map[string]string) bool {
		return has("app.kubernetes.io/name", "redis", "valkey", "postgresql")(labels) &&
			has("app.kubernetes.io/component", "master", "replica", "primary", "read")(labels)
	}},
}

func (d Driver) conventionOf(pod *corev1.Pod) *convention {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner != nil && owner.Kind == "Job" || pod.Labels["application"] == "db-connection-pooler" {
		return nil
	}
	// Patroni writes its status on a member, whatever runs that member.
	deployed := owner != nil && owner.Kind == "ReplicaSet" && pod.Annotations["status"] == ""
	for i := range d.conventions {
		if c := &d.conventions[i]; pod.Labels[c.Label] != "" && (c.applies == nil || c.applies(pod.Labels)) && (!deployed || !c.notDeployed) {
			return c
		}
	}
	return nil
}

func (c *convention) read(pod *corev1.Pod) (role string, primary bool) {
	value := pod.Labels[c.Label]
	primary = slices.ContainsFunc(c.Primary, func(p string) bool { return strings.EqualFold(p, value) })
	return cmp.Or(c.names[value], value), primary
}

// WorkloadOf names the stateful workload that a pod belongs to, or is empty.
func (d Driver) WorkloadOf(pod *corev1.Pod) string {
	labels, c := pod.Labels, d.conventionOf(pod)
	// Crunchy gives each member a StatefulSet of its own.
	if labels[crunchyPrefix+"instance"] != "" || c != nil && c.Label == crunchyPrefix+"role" {
		if cluster := labels[crunchyPrefix+"cluster"]; cluster != "" {
			return cluster
		}
	}
	ownConvention := c != nil && !slices.ContainsFunc(builtIn, func(b convention) bool { return b.Label == c.Label && b.GroupBy == c.GroupBy })
	if ownConvention && labels[c.GroupBy] != "" {
		return labels[c.GroupBy]
	}
	owner := metav1.GetControllerOfNoCopy(pod)
	switch {
	case owner != nil && (owner.Kind == "StatefulSet" || owner.Kind == "InstanceSet" || owner.Kind == "ReplicatedStateMachine"):
		return owner.Name
	case labels[instanceLabel] != "":
		return labels[instanceLabel]
	case labels["cnpg.io/podRole"] == "instance":
		return labels["cnpg.io/cluster"]
	case c == nil:
		return ""
	case labels[c.GroupBy] != "":
		return labels[c.GroupBy]
	case owner != nil:
		return owner.Name
	}
	stem, _ := kube.SplitOrdinal(pod.Name)
	return stem
}
