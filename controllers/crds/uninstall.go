package crds

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// PlanUninstall deletes the CRDs that install made. inUse says why an object must not go with its CRD.
func PlanUninstall(ctx context.Context, client *kube.Client, inUse func(*unstructured.Unstructured) string) (*runner.Proposal, error) {
	definitions, err := survey(ctx, client)
	if err != nil {
		return nil, err
	}
	definitions = slices.DeleteFunc(definitions, func(d definition) bool { return !d.installedByUs() })
	if len(definitions) == 0 {
		return runner.Nothing("No CRD here came from `ballast install`."), nil
	}
	plan := state.Plan{Title: "Delete the CRDs that `ballast install` made", Table: [][]string{{"CRD", "OBJECTS DELETED WITH IT"}}}
	for _, d := range definitions {
		count, err := countUnused(ctx, client, d.resource, inUse)
		if err != nil {
			return nil, err
		}
		plan.Table = append(plan.Table, []string{d.ours.GetName(), fmt.Sprint(count)})
	}
	return &runner.Proposal{Plan: plan, Task: runner.TaskFunc(func(ctx context.Context, _ *runner.Run) (state.Outcome, error) {
		// Something may have come into use while the question was open.
		for _, d := range definitions {
			if _, err := countUnused(ctx, client, d.resource, inUse); err != nil {
				return state.Outcome{}, state.Refuse("%w", err)
			}
		}
		for _, d := range definitions {
			err := client.Dynamic.Resource(kube.CRDResource).Delete(ctx, d.ours.GetName(), *metav1.NewPreconditionDeleteOptions(string(d.present.UID)))
			if err != nil && !apierrors.IsNotFound(err) {
				return state.Outcome{}, fmt.Errorf("cannot delete %s: %w; run `ballast uninstall` again", d.ours.GetName(), err)
			}
		}
		return state.Outcome{Message: state.Count(len(definitions), "CRD") + " deleted"}, nil
	})}, nil
}

func countUnused(ctx context.Context, client *kube.Client, resource schema.GroupVersionResource, inUse func(*unstructured.Unstructured) string) (int, error) {
	list, err := client.Dynamic.Resource(resource).List(ctx, metav1.ListOptions{})
	if err != nil {
		return 0, fmt.Errorf("cannot tell whether %s are in use: %w", resource.Resource, err)
	}
	for i := range list.Items {
		if reason := inUse(&list.Items[i]); reason != "" {
			return 0, fmt.Errorf("cannot uninstall: %s %s %s", list.Items[i].GetKind(), kube.NameOf(&list.Items[i]), reason)
		}
	}
	return len(list.Items), nil
}
