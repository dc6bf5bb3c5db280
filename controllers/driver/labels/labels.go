// Package labels is the driver of last resort. It reads roles from the labels that operators put on
// pods, and knows nothing of replication.
package labels

import (
	"cmp"
	"context"
	"slices"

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
		role.Elects = role.Current && pod.Labels["redis_setup_type"] != "cluster" &&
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
		if pods[i].Labels["vault-active"] != "" {
			member.RestartNote = "Without auto-unseal, " + member.Name + " comes back sealed, and the drill fails unless you unseal it."
		}
		topology.Members = append(topology.Members, member)
	}
	return topology, nil
}
