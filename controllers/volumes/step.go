package volumes

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/volumes/modifier"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// Grow takes one short step towards giving the PVCs a size, one PVC at a time, and never
// shrinks one. Call it again with fresh PVCs, under the workload's lock, for as long as it is
// worker.Waiting. It passes over PVCs that are unbound or that finish at their next mount.
func (s *Controller) Grow(ctx context.Context, claims []*corev1.PersistentVolumeClaim, size resource.Quantity) error {
	steps := s.newStepper(goal{Size: size})
	for _, c := range claims {
		switch now, err := steps.step(ctx, c); {
		case err != nil:
			return err
		case now.failed():
			return fmt.Errorf("pvc/%s: %s", c.Name, now.reason)
		case !now.settled():
			return worker.Waiting("%s: %s", c.Name, now.reason)
		}
	}
	return nil
}

// stepper moves PVCs towards one goal. Each step works from the PVC alone, so any process can
// take the next.
type stepper struct {
	client *kube.Client
	goal   goal
	cloud  *cloud
	// mounters remembers which pod was last seen to mount each PVC.
	mounters map[string]string
}

func (c *Config) newStepper(g goal) *stepper {
	return &stepper{client: c.Client, goal: g, cloud: c.newCloud(), mounters: map[string]string{}}
}

type claimPatch struct {
	Metadata struct {
		ResourceVersion string      `json:"resourceVersion,omitempty"`
		Annotations     annotations `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Resources       corev1.VolumeResourceRequirements `json:"resources,omitzero"`
		AttributesClass string                            `json:"volumeAttributesClassName,omitempty"`
	} `json:"spec,omitzero"`
}

func annotate(edits annotations) (patch claimPatch) {
	patch.Metadata.Annotations = edits
	return patch
}

// ask puts size and attributes in one patch, which a driver can then make one modification.
func (g goal) ask(c *claim, patch claimPatch) claimPatch {
	if g.changesRequest(c) {
		patch.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: g.Size}
	}
	if g.changesAttributes(c) {
		patch.Spec.AttributesClass = g.AttributesClass
	}
	return patch
}

func sendPatch(ctx context.Context, client *kube.Client, c *claim, patch claimPatch, options metav1.PatchOptions) (*claim, error) {
	body, _ := json.Marshal(patch) // API types always encode
	return client.CoreV1().PersistentVolumeClaims(c.Namespace).Patch(ctx, c.Name, types.MergePatchType, body, options)
}

// write changes a PVC only if it is still as it was judged.
func (s *stepper) write(ctx context.Context, c *claim, patch claimPatch) (*claim, error) {
	patch.Metadata.ResourceVersion = c.ResourceVersion
	return sendPatch(ctx, s.client, c, patch, metav1.PatchOptions{})
}

func (s *stepper) step(ctx context.Context, c *claim) (claimStatus, error) {
	next, err := s.advance(ctx, c)
	if apierrors.IsConflict(err) {
		return claimStatus{phase: state.VolumeModifying, reason: "it has just changed; reading it again"}, nil
	} else if err != nil {
		return next, fmt.Errorf("cannot change pvc/%s: %w", c.Name, err)
	}
	return next, nil
}

func (s *stepper) advance(ctx context.Context, c *claim) (now claimStatus, err error) {
	if !isBound(c) {
		return statusOf(c, "", time.Now()), nil
	}
	// A class change that was given up is restated as a revision without it.
	if s.goal.unasked(c) || classUnderWay(c) != "" && !s.goal.changesClass(c) {
		patch := annotate(s.goal.opening(c, time.Now()))
		// In a class change the cloud goes first, so that type and size are one modification.
		if !s.goal.changesClass(c) {
			patch = s.goal.ask(c, patch)
		}
		if c, err = s.write(ctx, c, patch); err != nil {
			return now, err
		}
	}
	if s.goal.changesClass(c) {
		if c, err = s.changeClass(ctx, c); err != nil {
			return now, err
		}
	}
	if now, err = s.observe(ctx, c); err == nil && now.phase == state.VolumeModified && closable(c) {
		_, err = s.write(ctx, c, annotate(closing(c, time.Now())))
	}
	return now, err
}

// changeClass records the new class only once the provider says that the disk has it.
func (s *stepper) changeClass(ctx context.Context, c *claim) (*claim, error) {
	var progress modifier.Progress
	provider, change, err := s.cloud.prepare(ctx, c, s.goal)
	if err == nil {
		progress, err = provider.Step(ctx, change)
	}
	var wait, problem string
	switch {
	case kube.IsTransient(err) || ctx.Err() != nil:
		return c, err
	case err != nil:
		problem = state.Sanitize(err.Error())
	case progress.Done:
		return s.write(ctx, c, s.goal.ask(c, annotate(annotations{statusClass: &s.goal.Class, cloudWait: nil, cloudError: nil})))
	default:
		wait = progress.HeldUp
	}
	if wait == c.Annotations[cloudWait] && problem == c.Annotations[cloudError] {
		return c, nil
	}
	return sendPatch(ctx, s.client, c, annotate(annotations{cloudWait: orRemove(wait), cloudError: orRemove(problem)}), metav1.PatchOptions{})
}

// observe reads pods only when it matters whether one mounts the PVC.
func (s *stepper) observe(ctx context.Context, c *claim) (claimStatus, error) {
	var pod string
	if awaitsNode(c) {
		var err error
		if pod, err = s.mounter(ctx, c); apierrors.IsForbidden(err) {
			pod = "its pod"
		} else if err != nil {
			return claimStatus{}, err
		}
	}
	return statusOf(c, pod, time.Now()), nil
}

func (s *stepper) mounter(ctx context.Context, c *claim) (string, error) {
	pods := s.client.CoreV1().Pods(c.Namespace)
	if name := s.mounters[c.Name]; name != "" {
		if pod, err := pods.Get(ctx, name, metav1.GetOptions{}); err == nil && mounts(pod, c.Name) {
			return name, nil
		}
	}
	all, err := pods.List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", err
	}
	for i := range all.Items {
		if pod := &all.Items[i]; mounts(pod, c.Name) {
			s.mounters[c.Name] = pod.Name
			return pod.Name, nil
		}
	}
	return "", nil
}

func claimNames(pod *corev1.Pod) (names []string) {
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			names = append(names, volume.PersistentVolumeClaim.ClaimName)
		}
	}
	return names
}

// mounts does not ask whether the pod is healthy: a node grows the disk of a crashing one too.
func mounts(pod *corev1.Pod, claimName string) bool {
	ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	return pod.Spec.NodeName != "" && !ended && slices.Contains(claimNames(pod), claimName)
}
