package roles

import (
	"cmp"
	"slices"
	"strings"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ballast-ops/ballast/internal/state"
)

const (
	rolesAnnotation    = "ballast.ops/roles"
	accessModeLabel    = "workloads.kubeblocks.io/access-mode"
	oldAccessModeLabel = "rsm.workloads.kubeblocks.io/access-mode"
)

// parentResources is newest first.
var parentResources = []schema.GroupVersionResource{
	{Group: "workloads.kubeblocks.io", Version: "v1", Resource: "instancesets"},
	{Group: "workloads.kubeblocks.io", Version: "v1alpha1", Resource: "instancesets"},
	{Group: "workloads.kubeblocks.io", Version: "v1alpha1", Resource: "replicatedstatemachines"},
}

// parent declares a workload's roles.
type parent struct {
	roles []role
	// optedIn is true for an annotated StatefulSet.
	optedIn bool
	// accessLabel is empty where access modes are gone.
	accessLabel string
	// textTimes is true where versions are RFC 3339 rather than microseconds.
	textTimes bool
}

type role struct {
	// label is the value written; it is matched without regard to case.
	label              string
	accessMode         string
	primary, exclusive bool
}

type getter[T any] interface {
	Get(namespace, name string) (T, bool)
}

type parentFinder struct {
	custom []getter[*unstructured.Unstructured]
	sets   getter[*appsv1.StatefulSet]
}

// parentOf is nil for a workload that declares no roles.
func (f parentFinder) parentOf(workload state.Name) *parent {
	for _, informer := range f.custom {
		if object, found := informer.Get(workload.Namespace, workload.Name); found {
			return customParent(object)
		}
	}
	if set, found := f.sets.Get(workload.Namespace, workload.Name); found {
		return statefulSetParent(set)
	}
	return nil
}

func (p *parent) find(name string) (role, bool) {
	return lo.Find(p.roles, func(r role) bool { return strings.EqualFold(r.label, name) })
}

func (p *parent) exclusive(name string) bool {
	r, _ := p.find(name)
	return r.exclusive
}

func statefulSetParent(set *appsv1.StatefulSet) *parent {
	p := &parent{optedIn: true, accessLabel: accessModeLabel}
	for _, word := range strings.FieldsFunc(set.Annotations[rolesAnnotation], func(r rune) bool { return r == ',' || r == ' ' }) {
		r := role{label: word, accessMode: "Readonly"}
		if len(p.roles) == 0 {
			r.accessMode, r.primary, r.exclusive = "ReadWrite", true, true
		}
		p.roles = append(p.roles, r)
	}
	if len(p.roles) == 0 {
		return nil
	}
	return p
}

func trimParent(object *unstructured.Unstructured) *unstructured.Unstructured {
	roles, _, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "roles")
	object.Object["spec"] = map[string]any{"roles": roles}
	delete(object.Object, "status")
	return object
}

func customParent(object *unstructured.Unstructured) *parent {
	type declared struct {
		Name           string `json:"name"`
		AccessMode     string `json:"accessMode"`
		IsLeader       bool   `json:"isLeader"`
		IsExclusive    bool   `json:"isExclusive"`
		UpdatePriority int    `json:"updatePriority"`
	}
	var fields struct {
		Spec struct {
			Roles []declared `json:"roles"`
		} `json:"spec"`
	}
	if runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &fields) != nil || len(fields.Spec.Roles) == 0 {
		return nil
	}
	p, current := &parent{accessLabel: accessModeLabel}, object.GroupVersionKind().Version == "v1"
	if current {
		p.accessLabel = ""
	} else if object.GetKind() == "ReplicatedStateMachine" {
		p.accessLabel, p.textTimes = oldAccessModeLabel, true
	}
	// With no leader flag, the role that is updated last is the primary.
	byPriority := slices.SortedFunc(slices.Values(fields.Spec.Roles), func(a, b declared) int { return b.UpdatePriority - a.UpdatePriority })
	flagged := slices.ContainsFunc(byPriority, func(d declared) bool { return d.IsLeader || d.IsExclusive })
	ranked := len(byPriority) > 1 && byPriority[0].UpdatePriority > byPriority[1].UpdatePriority
	for _, d := range byPriority {
		r := role{label: d.Name, accessMode: cmp.Or(d.AccessMode, "ReadWrite"), exclusive: d.IsLeader || d.IsExclusive}
		if current {
			r.label = strings.ToLower(d.Name)
		}
		r.primary = (r.exclusive || !flagged && ranked) && !slices.ContainsFunc(p.roles, func(other role) bool { return other.primary })
		p.roles = append(p.roles, r)
	}
	return p
}
