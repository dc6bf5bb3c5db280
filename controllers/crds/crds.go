// Package crds holds the definitions of the resources that ballast reconciles, and installs them.
package crds

import (
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// Each file holds one CRD.
//
//go:embed *.yaml
var files embed.FS

// definition is one of our CRDs, beside what the cluster has under its name.
type definition struct {
	ours     *unstructured.Unstructured
	resource schema.GroupVersionResource
	present  *metav1.PartialObjectMetadata
}

func (d definition) installedByUs() bool {
	return d.present != nil && d.present.Labels[kube.ManagedByLabel] == kube.FieldManager
}

func survey(ctx context.Context, client *kube.Client) ([]definition, error) {
	names, _ := fs.Glob(files, "*.yaml") // the pattern is well formed
	var definitions []definition
	for _, name := range names {
		text, _ := files.ReadFile(name)
		d := definition{ours: &unstructured.Unstructured{}}
		if err := yaml.Unmarshal(text, d.ours); err != nil {
			return nil, fmt.Errorf("built-in CRD %s: %w", name, err)
		}
		d.ours.SetLabels(map[string]string{kube.ManagedByLabel: kube.FieldManager})
		d.resource = schema.ParseGroupResource(d.ours.GetName()).WithVersion("v1alpha1")
		present, err := client.Metadata.Resource(kube.CRDResource).Get(ctx, d.ours.GetName(), metav1.GetOptions{})
		if err == nil {
			d.present = present
		} else if !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("cannot read CRD %s: %w; this needs a cluster administrator", d.ours.GetName(), err)
		}
		definitions = append(definitions, d)
	}
	return definitions, nil
}

// PlanInstall creates the CRDs that are missing, updates ours, and leaves anyone else's.
func PlanInstall(ctx context.Context, client *kube.Client, cache *kube.Cache) (*runner.Proposal, error) {
	definitions, err := survey(ctx, client)
	if err != nil {
		return nil, err
	}
	plan := state.Plan{Title: "Install the CRDs that ballast reconciles", Table: [][]string{{"CRD", "ACTION"}}}
	var writes []definition
	for _, d := range definitions {
		action := "leave: someone else installed it"
		if d.present == nil || d.installedByUs() {
			action, writes = "create", append(writes, d)
			if d.present != nil {
				action = "update"
			}
		}
		plan.Table = append(plan.Table, []string{d.ours.GetName(), action})
	}
	if len(writes) == 0 {
		return runner.Nothing("Every CRD is already there, installed by someone else; ballast works with them as they are."), nil
	}
	if err := client.Require(ctx, "", kube.Permission{Verb: "create", Group: kube.CRDResource.Group, Resource: kube.CRDResource.Resource}); err != nil {
		return nil, err
	}
	plan.Steps = []string{"Nothing else is installed: no Deployment, webhook or daemon."}
	return &runner.Proposal{Plan: plan, Task: runner.TaskFunc(func(ctx context.Context, _ *runner.Run) (state.Outcome, error) {
		for _, d := range writes {
			if err := install(ctx, client, d); err != nil {
				return state.Outcome{}, fmt.Errorf("cannot install %s: %w; run `ballast install` again", d.ours.GetName(), err)
			}
		}
		for _, d := range writes {
			if err := awaitServed(ctx, client, d.resource); err != nil {
				return state.Outcome{}, fmt.Errorf("%s is not served yet: %w", d.ours.GetName(), err)
			}
		}
		cache.Rediscover()
		return state.Outcome{Message: state.Count(len(writes), "CRD") + " installed"}, nil
	})}, nil
}

func install(ctx context.Context, client *kube.Client, d definition) error {
	crds := client.Dynamic.Resource(kube.CRDResource)
	if d.present == nil {
		_, err := crds.Create(ctx, d.ours, metav1.CreateOptions{})
		return err
	}
	// The UID keeps the patch off a CRD that someone has put in place of ours since the plan.
	d.ours.SetUID(d.present.UID)
	_, err := crds.Patch(ctx, d.ours.GetName(), types.MergePatchType, lo.Must(json.Marshal(d.ours)), metav1.PatchOptions{})
	return err
}

// awaitServed waits on discovery, which is what the next command goes by.
func awaitServed(ctx context.Context, client *kube.Client, resource schema.GroupVersionResource) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return worker.Every(50*time.Millisecond).Poll(ctx, func() error {
		var list metav1.APIResourceList
		err := client.Discovery().RESTClient().Get().AbsPath("/apis", resource.GroupVersion().String()).Do(ctx).Into(&list)
		if err != nil || !slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource }) {
			return worker.Waiting("discovery lacks it")
		}
		return nil
	})
}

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
