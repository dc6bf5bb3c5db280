package operator

import (
	"bytes"
	"context"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/ballast-ops/ballast/internal/kube"
)

// droppedEdits names the fields of a pod template that others have set, and that the spec's template would remove or change.
func (o *Operator) droppedEdits(ctx context.Context, r *redisResource, objects *owned, role string) ([]string, error) {
	live := objects.sets[role]
	if live == nil || live.Annotations[appliedAnnotation] == "" { // All of another operator's template is replaced.
		return nil, nil
	}
	before := othersFields(live)
	if before.Empty() {
		return nil, nil
	}
	next := live.DeepCopy()
	next.Spec.Template = r.statefulSet(role, 1, objects.wanted != "", live.Spec.Template.Annotations[revisionAnnotation]).Spec.Template
	for key, value := range live.Spec.Template.Annotations {
		if key == restartAnnotation || !slices.Contains(objects.tooSmall(r), live) {
			next.Spec.Template.Annotations[key] = value
		}
	}
	// The API server fills in the defaults, and takes from others only the fields that then differ.
	next.ResourceVersion = ""
	tried, err := o.Client.AppsV1().StatefulSets(live.Namespace).Update(ctx, next, metav1.UpdateOptions{FieldManager: kube.FieldManager, DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return nil, err
	}
	var paths []string
	for path := range before.Difference(othersFields(tried)).All() {
		if field, inTemplate := strings.CutPrefix(path.String(), ".spec.template."); inTemplate {
			paths = append(paths, field)
		}
	}
	slices.Sort(paths)
	var dropped []string
	for _, path := range paths {
		within := func(parent string) bool {
			return strings.HasPrefix(path, parent+".") || strings.HasPrefix(path, parent+"[")
		}
		if !slices.ContainsFunc(dropped, within) {
			dropped = append(dropped, path)
		}
	}
	return dropped, nil
}

func othersFields(set *appsv1.StatefulSet) *fieldpath.Set {
	all := fieldpath.NewSet()
	for _, entry := range set.ManagedFields {
		fields := fieldpath.NewSet()
		if entry.Manager != kube.FieldManager && entry.Subresource == "" && entry.FieldsV1 != nil && fields.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())) == nil {
			all = all.Union(fields)
		}
	}
	return all
}
