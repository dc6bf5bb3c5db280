package volumes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// The volumes of a CloudNativePG Cluster.
const (
	volumeData = "data"
	volumeWAL  = "wal"
)

var (
	cnpgFields = map[string]string{volumeData: "storage", volumeWAL: "walStorage"}
	cnpgRoles  = map[string]string{volumeData: "PG_DATA", volumeWAL: "PG_WAL"}
)

// cnpgPlan is what the journal of a Cluster's resize holds.
type cnpgPlan struct {
	Volume string            `json:"volume"`
	Size   resource.Quantity `json:"size"`
}

// cnpgVolumeOf names the Cluster that a PVC belongs to, and which of its volumes it is.
func cnpgVolumeOf(c *claim) (cluster, volume string) {
	volume, known := lo.FindKey(cnpgRoles, c.Labels["cnpg.io/pvcRole"])
	return lo.Ternary(known, c.Labels["cnpg.io/cluster"], ""), volume
}

func (s *Controller) cnpgClaims(ctx context.Context, target state.Ref, volume string) ([]*claim, error) {
	selector := fmt.Sprintf("cnpg.io/cluster=%s,cnpg.io/pvcRole=%s", target.Name, cnpgRoles[volume])
	list, err := s.Client.CoreV1().PersistentVolumeClaims(target.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, fmt.Errorf("cannot list the PVCs of %s: %w", target, err)
	}
	return lo.ToSlicePtr(list.Items), nil
}

// readStorage gives a Cluster with the size that it asks for. That is zero if it has no such volume.
func (s *Controller) readStorage(ctx context.Context, target state.Ref, volume string) (*unstructured.Unstructured, resource.Quantity, error) {
	cluster, err := s.Client.Dynamic.Resource(kube.ResourceOf(state.KindCluster)).Namespace(target.Namespace).Get(ctx, target.Name, metav1.GetOptions{})
	if err != nil {
		return nil, resource.Quantity{}, err
	}
	size, _, _ := unstructured.NestedString(cluster.Object, "spec", cnpgFields[volume], "size")
	inTemplate, _, _ := unstructured.NestedString(cluster.Object, "spec", cnpgFields[volume], "pvcTemplate", "resources", "requests", "storage")
	asked, _ := state.ParseQuantity(cmp.Or(size, inTemplate))
	return cluster, asked, nil
}

func (s *Controller) patchStorage(ctx context.Context, cluster *unstructured.Unstructured, p cnpgPlan, options metav1.PatchOptions) error {
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"spec":{%q:{"size":%q}}}`, cluster.GetUID(), cnpgFields[p.Volume], &p.Size)
	options.FieldManager = kube.FieldManager
	_, err := s.Client.Dynamic.Resource(kube.ResourceOf(state.KindCluster)).Namespace(cluster.GetNamespace()).Patch(ctx, cluster.GetName(), types.MergePatchType, patch, options)
	if err != nil {
		return fmt.Errorf("cannot edit cluster/%s: %w", cluster.GetName(), err)
	}
	return nil
}

// proposeCNPG plans an edit of a CloudNativePG Cluster, whose operator grows the PVCs.
func (s *Controller) proposeCNPG(ctx context.Context, request ResizeRequest) (*runner.Proposal, error) {
	target, p := request.Target, cnpgPlan{Volume: cmp.Or(request.Volume, volumeData)}
	cluster, asked, err := s.readStorage(ctx, target, p.Volume)
	if err != nil {
		return nil, kube.ReadError(err, target, listHint)
	} else if asked.IsZero() {
		return nil, fmt.Errorf("%s has no spec.%s: its WAL is on the data volume, so drop --volume", target, cnpgFields[p.Volume])
	} else if cluster.GetAnnotations()["cnpg.io/hibernation"] == "on" {
		return nil, fmt.Errorf("%s is hibernated, so its operator would grow no PVC; wake it first", target)
	} else if online, set, _ := unstructured.NestedBool(cluster.Object, "spec", cnpgFields[p.Volume], "resizeInUseVolumes"); set && !online {
		return nil, fmt.Errorf("%s has spec.%s.resizeInUseVolumes: false, so its operator would grow no PVC; turn that on, or replace the instances one by one", target, cnpgFields[p.Volume])
	}
	d := &draft{request: request, target: cluster}
	if d.claims, err = s.cnpgClaims(ctx, target, p.Volume); err != nil {
		return nil, err
	} else if len(d.claims) == 0 {
		return nil, fmt.Errorf("%s has no PVC for its volume %s yet; wait for its operator", target, p.Volume)
	}
	d.setGoal()
	if p.Size = d.plan.Goal.Size; p.Size.Cmp(asked) < 0 {
		return nil, fmt.Errorf("%s asks for %s already, and its operator takes no smaller size; ask for a larger one", target, &asked)
	}
	claims := slices.Clone(d.claims)
	if err := cmp.Or(s.checkClaims(ctx, d), s.checkQuotas(ctx, d)); err != nil {
		return nil, err
	}
	if d.claims = claims; p.Size.Cmp(asked) == 0 && !slices.ContainsFunc(claims, func(c *claim) bool { return outstanding(c, d.plan.Goal) }) {
		return runner.Nothing(d.nothingToDo()), nil
	} else if err := s.patchStorage(ctx, cluster, p, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
		return nil, err
	}
	d.shown.Title = fmt.Sprintf("Resize volume %s of %s to %s", p.Volume, target, &p.Size)
	s.describeClaims(ctx, d)
	if source := sourceOf(cluster); source != "" {
		d.warn("%s still holds the old value: change it there too, or its next sync will be refused, since the operator takes no smaller size.", source)
	}
	if request.Size.Relative() {
		d.shown.NeedsPerson, err = s.repeatsCNPG(ctx, request, p)
	}
	d.say("Set spec.%s.size of %s to %s. Its operator grows all these PVCs at once, with no restart.", cnpgFields[p.Volume], target, &p.Size)
	d.say("Follow the PVCs until each has that size.")
	return &runner.Proposal{Plan: d.shown, Task: &runner.Operation{
		Kind: state.OperationResizeCluster, System: state.SystemVolumes, Request: request, TargetUID: cluster.GetUID(), Workloads: []string{target.Name}, Plan: p,
	}}, err
}

// repeatsCNPG says why a relative size may be a command run twice by mistake.
func (s *Controller) repeatsCNPG(ctx context.Context, request ResizeRequest, p cnpgPlan) (string, error) {
	journals, err := s.Runner.List(ctx, request.Target.Namespace)
	for _, journal := range journals {
		if ago := time.Since(journal.Updated); journal.Command == request.Command().String() && ago < state.RepeatWindow {
			return fmt.Sprintf("%s was asked for %s ago by %s. To grow it again, give the absolute size: --size %s", request.Size, state.FormatDuration(ago), journal.Name.Name, &p.Size), err
		}
	}
	return "", err
}

func (s *Controller) resizeCNPG(ctx context.Context, run *runner.Run, p cnpgPlan) (state.Outcome, error) {
	target := run.Journal().Target
	cluster, asked, err := s.readStorage(ctx, target, p.Volume)
	switch {
	case err != nil:
		return state.Outcome{}, fmt.Errorf("cannot read %s: %w", target, err)
	case cluster.GetUID() != run.Journal().TargetUID:
		return state.Outcome{}, fmt.Errorf("%s %w", target, runner.ErrTargetReplaced)
	case asked.Cmp(p.Size) < 0 && run.CancelAsked():
		return state.Outcome{}, fmt.Errorf("%w before %s was edited", runner.ErrCancelled, target)
	case asked.Cmp(p.Size) < 0:
		if err := s.patchStorage(ctx, cluster, p, metav1.PatchOptions{}); err != nil {
			return state.Outcome{}, err
		}
	}
	began := time.Now()
	var claims []*claim
	err = run.Poll(ctx, worker.Every(500*time.Millisecond), func() (err error) {
		if claims, err = s.cnpgClaims(ctx, target, p.Volume); err != nil {
			return err
		}
		left := lo.Filter(claims, func(c *claim, _ int) bool { return capacityOf(c).Cmp(p.Size) < 0 })
		run.Progress(state.Progress{Done: int64(len(claims) - len(left)), Total: int64(len(claims)), Unit: "PVCs", Detail: lo.Ternary(len(left) == 0, "", run.Journal().Progress.Detail)})
		return awaitCNPGClaims(left, p.Size, s.mountedClaims(ctx, target.Namespace), time.Since(began), run.CancelAsked())
	})
	return state.Outcome{Message: fmt.Sprintf("%s of %s %s %s", state.Count(len(claims), "PVC"), target, state.ByNumber(len(claims), "has", "have"), &p.Size)}, err
}

func awaitCNPGClaims(left []*claim, size resource.Quantity, mounted map[string]bool, waited time.Duration, cancelled bool) (wait error) {
	for _, c := range left {
		switch status := statusOf(c, lo.Ternary(mounted == nil || mounted[c.Name], "its pod", ""), time.Now()); {
		case cancelled:
			return fmt.Errorf("%w; the Cluster keeps its new size, and its operator goes on", runner.ErrCancelled)
		case requestOf(c).Cmp(size) < 0 && waited > operatorTimeout:
			return runner.Unfinished(fmt.Errorf("pvc/%s has not changed after %s; the log of CloudNativePG's operator says why", c.Name, state.FormatDuration(operatorTimeout)))
		case requestOf(c).Cmp(size) < 0:
			wait = worker.Waiting("waiting for CloudNativePG to change pvc/%s", c.Name)
		case status.failed(), status.deferred, status.needsRestart:
			return runner.Unfinished(fmt.Errorf("pvc/%s does not have its size: %s", c.Name, status.reason))
		default:
			wait = cmp.Or(wait, worker.Waiting("pvc/%s: %s", c.Name, status.reason))
		}
	}
	return wait
}
