package chaos

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// resources reads and writes experiments, Schedules and Workflows, live.
type resources struct{ *Config }

func (a *resources) resource(ref state.Ref) dynamic.ResourceInterface {
	return a.Client.Dynamic.Resource(resourceOf(ref.Kind)).Namespace(ref.Namespace)
}

func (a *resources) get(ctx context.Context, ref state.Ref) (*object, error) {
	stored, err := a.resource(ref).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return decode(stored)
}

// list leaves out the objects that cannot be decoded, and says why of each.
func (a *resources) list(ctx context.Context, scope state.Ref, labelSelector string) (objects []*object, unreadable []error, err error) {
	list, err := a.resource(scope).List(ctx, metav1.ListOptions{LabelSelector: labelSelector})
	if err != nil {
		return nil, nil, kube.IgnoreNotFound(err)
	}
	for i := range list.Items {
		if o, err := decode(&list.Items[i]); err == nil {
			objects = append(objects, o)
		} else {
			unreadable = append(unreadable, err)
		}
	}
	return objects, unreadable, nil
}

// objectPatch is a merge patch. With a resourceVersion it applies only to the object that was
// read, and with a UID never to a namesake.
type objectPatch struct {
	Metadata struct {
		UID             string            `json:"uid,omitempty"`
		ResourceVersion string            `json:"resourceVersion,omitempty"`
		Finalizers      *[]string         `json:"finalizers,omitempty"`
		Annotations     map[string]string `json:"annotations,omitempty"`
	} `json:"metadata"`
	// Status is a status or a scheduleStatus.
	Status any `json:"status,omitempty"`
}

func (a *resources) patch(ctx context.Context, o *object, patch objectPatch) (*object, error) {
	patch.Metadata.UID = string(o.UID)
	body := lo.Must(json.Marshal(patch))
	stored, err := a.resource(o.ref()).Patch(ctx, o.Name, types.MergePatchType, body, metav1.PatchOptions{})
	if err != nil {
		return nil, err
	}
	return decode(stored)
}

func (a *resources) annotate(ctx context.Context, o *object, annotations map[string]string) (*object, error) {
	var patch objectPatch
	patch.Metadata.Annotations = annotations
	return a.patch(ctx, o, patch)
}

func (a *resources) remove(ctx context.Context, o *object) error {
	return kube.IgnoreNotFound(a.resource(o.ref()).Delete(ctx, o.Name, *metav1.NewPreconditionDeleteOptions(string(o.UID))))
}

// encode makes an object for the dynamic client; body is its spec.
func encode(kind string, meta metav1.ObjectMeta, body any) (*unstructured.Unstructured, error) {
	text := lo.Must(json.Marshal(map[string]any{"apiVersion": APIVersion, "kind": kind, "metadata": meta, "spec": body}))
	encoded := &unstructured.Unstructured{}
	return encoded, encoded.UnmarshalJSON(text)
}

// announce logs notices and emits them as Events.
func (a *resources) announce(ctx context.Context, o *object, notices ...notice) {
	ctx, cancel := worker.Outlast(ctx)
	defer cancel()
	for _, n := range notices {
		a.Log.Info("chaos "+strings.ToLower(strings.TrimSuffix(n.reason, "Inited")), "namespace", o.Namespace, "object", o.ref().String(), "detail", n.message)
		kind := corev1.EventTypeNormal
		if n.reason == "Failed" || n.reason == "Forbid" || n.reason == "MissSchedule" {
			kind = corev1.EventTypeWarning
		}
		a.Client.CreateEvent(ctx, o.reference(), kind, n.reason, clip(n.message))
	}
}
