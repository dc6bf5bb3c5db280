package volumes

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/volumes/tidb"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// manager is what keeps an object as its own source says. A StatefulSet that has one is left alone:
// a forced sync deletes a set whose template differs, and a pruning one deletes the pods and PVCs
// of a set that is briefly absent.
type manager struct {
	name string
	// pause says how to stop its syncs. It is empty for an operator.
	pause string
	// edit says where an operator keeps the size.
	edit string
	// guessed is true where only a label that other tools set too points at it.
	guessed bool
}

const helmRelease = "meta.helm.sh/release-name"

// gitOpsOf recognises a tool that syncs an object from Git. Flux's force and Argo CD's prune are
// set elsewhere, so they are taken to be on.
func gitOpsOf(object metav1.Object) *manager {
	labels, notes := object.GetLabels(), object.GetAnnotations()
	flux := func(kind, prefix string) *manager {
		name, namespace := labels[prefix+"/name"], cmp.Or(labels[prefix+"/namespace"], "flux-system")
		return &manager{name: "Flux " + kind + " " + name, pause: state.Flux("suspend").With(strings.ToLower(kind), name).In(namespace).Hint()}
	}
	const argoPause = "turn off its automated sync"
	application, _, _ := strings.Cut(notes["argocd.argoproj.io/tracking-id"], ":")
	application = cmp.Or(application, labels["argocd.argoproj.io/instance"])
	switch writer := syncingWriter(object); {
	case labels["helm.toolkit.fluxcd.io/name"] != "":
		return flux("HelmRelease", "helm.toolkit.fluxcd.io")
	case labels["kustomize.toolkit.fluxcd.io/name"] != "":
		return flux("Kustomization", "kustomize.toolkit.fluxcd.io")
	case application != "":
		return &manager{name: "Argo CD application " + application, pause: argoPause}
	case writer != "":
		return &manager{name: writer, pause: "in that tool"}
	case labels["app.kubernetes.io/instance"] != "" && notes[helmRelease] == "" && len(object.GetOwnerReferences()) == 0 && operatorLabel(object) == "":
		// Charts set this label too, but Helm also leaves its annotation, and Argo CD does not.
		return &manager{name: "Argo CD (going by the label app.kubernetes.io/instance=" + labels["app.kubernetes.io/instance"] + ")", pause: argoPause, guessed: true}
	}
	return nil
}

// syncingWriter finds a GitOps tool that leaves no label among the field managers.
func syncingWriter(object metav1.Object) string {
	for _, entry := range object.GetManagedFields() {
		if strings.HasPrefix(entry.Manager, "argocd") || slices.Contains([]string{"kustomize-controller", "helm-controller", "fleetagent", "configsync.gke.io"}, entry.Manager) {
			return entry.Manager
		}
	}
	return ""
}

// operatorLabel names an operator that says so by label.
func operatorLabel(object metav1.Object) string {
	if by := object.GetLabels()[kube.ManagedByLabel]; strings.Contains(strings.ToLower(by), "operator") {
		return by
	}
	return ""
}

// managerOf is nil for a StatefulSet that nothing would put back.
func managerOf(set *appsv1.StatefulSet) *manager {
	if len(set.OwnerReferences) > 0 {
		return ownerOf(set)
	}
	// An operator may copy a GitOps tool's labels from its own resource, but not the field manager.
	if operator := operatorOf(set); operator != nil && syncingWriter(set) == "" {
		return operator
	}
	return gitOpsOf(set)
}

// operatorOf recognises an operator that sets no owner reference.
func operatorOf(set *appsv1.StatefulSet) *manager {
	if set.Labels["application"] == "spilo" && set.Annotations[helmRelease] == "" {
		return &manager{name: "Zalando's postgres-operator", edit: "set spec.volume.size in postgresql/" + cmp.Or(set.Labels["cluster-name"], set.Name)}
	}
	if operator := operatorLabel(set); operator != "" {
		return &manager{name: operator, edit: "make the same change in its resource"}
	}
	return nil
}

func managerName(set *appsv1.StatefulSet) string { return lo.FromPtr(managerOf(set)).name }

func ownerOf(set *appsv1.StatefulSet) *manager {
	owner := cmp.Or(metav1.GetControllerOf(set), &set.OwnerReferences[0])
	m := &manager{name: owner.Kind + " " + owner.Name, edit: "make the same change there"}
	if member := strings.TrimPrefix(set.Name, owner.Name+"-"); owner.Kind == "TidbCluster" && slices.Contains(tidb.Members(), member) {
		m.edit += ", with " + resizeCommand(state.KindTidb, set.Namespace, owner.Name).With("--member", member).Hint()
	}
	if redis := redisOf(set); redis != "" {
		m.edit += ", with " + resizeCommand(state.KindRedis, set.Namespace, redis).Hint()
	}
	return m
}

// redisOf names the Redis resource that owns a StatefulSet, if it is of the kind that ballast edits.
func redisOf(set *appsv1.StatefulSet) string {
	if owner := metav1.GetControllerOf(set); owner != nil && owner.Kind == "Redis" && strings.HasPrefix(owner.APIVersion, "operators.cloud.tencent.com/") {
		return owner.Name
	}
	return ""
}

// remains says, in sentences, how the template of a set that is left alone can safely follow its
// PVCs. target and member are those of the request.
func (m *manager) remains(target state.Ref, member string, p plan) []string {
	left := fmt.Sprintf("%s manages sts/%s, so its template is left alone, and a new replica gets the old volume", m.name, p.Set)
	if m.pause == "" {
		return []string{left + ": " + m.edit + "."}
	}
	var fields []string
	again := state.Ballast("resize").On(target).With("--volume", p.Volume).WithIf(member != "", "--member", member)
	for _, change := range [][3]string{
		{"resources.requests.storage", "--size", goal{Size: p.Goal.Size}.String()}, {"storageClassName", "--class", p.Goal.Class},
		{"volumeAttributesClassName", "--attributes-class", p.Goal.AttributesClass},
	} {
		if change[2] != "" {
			fields = append(fields, fmt.Sprintf("spec.%s: %s", change[0], change[2]))
			again = again.With(change[1], change[2])
		}
	}
	change := fmt.Sprintf("set %s in volumeClaimTemplates[%s] of sts/%s", strings.Join(fields, " and "), p.Volume, p.Set)
	if target.Kind == state.KindTidb {
		change = fmt.Sprintf("set volume %s of %s to %s", p.Volume, target, p.Goal)
	}
	return []string{
		left + ". To change it, keep to this order, since a sync that finds Git and the template different can delete the pods and PVCs:",
		"1. Suspend the sync: " + m.pause + ".",
		"2. In Git, " + change + ", and merge that.",
		"3. Run " + again.With("--recreate").Hint() + ".",
		"4. Resume the sync, once it has fetched that commit.",
	}
}

// draftTemplate decides whether the StatefulSet is re-created. by may be nil.
func (d *draft) draftTemplate(by *manager) {
	p := &d.plan
	switch {
	case !p.Goal.changesTemplate(d.template):
	case by == nil:
		p.Recreate = true
	case d.request.Recreate:
		p.Recreate, p.Forced = true, true
		d.warnOfManager(by.name)
	default:
		d.remains = by.remains(d.request.Target, d.request.Member, *p)
	}
}

func (d *draft) warnOfManager(name string) {
	d.shown.TypedName = d.request.Target.Name
	d.warn("%s manages sts/%s. Unless it is suspended, and its source has %s already, it can delete the pods and PVCs.", name, d.plan.Set, d.plan.Goal)
}

// sourceOf names the tool whose source still holds the old size of an object that ballast edits.
func sourceOf(object metav1.Object) string {
	if tool := gitOpsOf(object); tool != nil && !tool.guessed {
		return tool.name
	}
	if release := object.GetAnnotations()[helmRelease]; release != "" {
		return "Helm release " + release
	}
	if object.GetLabels()[kube.ManagedByLabel] == "Helm" {
		return "Its Helm chart"
	}
	return ""
}

func resizeCommand(kind, namespace, name string) state.Command {
	return state.Ballast("resize").On(state.Ref{Kind: kind, Namespace: namespace, Name: name})
}
