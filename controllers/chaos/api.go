package chaos

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/ballast-ops/ballast/internal/state"
)

func (s *System) api(ref state.Ref) dynamic.ResourceInterface {
	return s.env.Client.Dynamic.Resource(resourceOf(ref.Kind)).Namespace(ref.Namespace)
}

func (s *System) get(ctx context.Context, ref state.Ref) (*object, error) {
	stored, err := s.api(ref).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return decode(stored)
}

// list leaves out the objects that cannot be decoded, and says why of each.
func (s *System) list(ctx context.Context, scope state.Ref, labelSelector string) (objects []*object, unreadable []error, err error) {
	list, err := s.api(scope).List(ctx, metav1.ListOptions{LabelSelector: labelSelector})
	if apierrors.IsNotFound(err) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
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

func (s *System) patch(ctx context.Context, o *object, patch objectPatch) (*object, error) {
	patch.Metadata.UID = string(o.UID)
	body, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	stored, err := s.api(o.ref()).Patch(ctx, o.Name, types.MergePatchType, body, metav1.PatchOptions{})
	if err != nil {
		return nil, err
	}
	return decode(stored)
}

func (s *System) annotate(ctx context.Context, o *object, annotations map[string]string) (*object, error) {
	var patch objectPatch
	patch.Metadata.Annotations = annotations
	return s.patch(ctx, o, patch)
}

func (s *System) remove(ctx context.Context, o *object) error {
	err := s.api(o.ref()).Delete(ctx, o.Name, *metav1.NewPreconditionDeleteOptions(string(o.UID)))
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// encode makes an object for the dynamic client; body is its spec.
func encode(kind string, meta metav1.ObjectMeta, body any) (*unstructured.Unstructured, error) {
	text, err := json.Marshal(struct {
		metav1.TypeMeta
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     any               `json:"spec"`
	}{metav1.TypeMeta{APIVersion: APIVersion, Kind: kind}, meta, body})
	if err != nil {
		return nil, err
	}
	encoded := &unstructured.Unstructured{}
	return encoded, encoded.UnmarshalJSON(text)
}

// withGrace outlasts ctx a little. A command ends as soon as its watch shows the records, which must
// cut off neither the answer to their write nor their Events.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	graced, cancel := context.WithTimeout(context.WithoutCancel(ctx), 15*time.Second)
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(2*time.Second, cancel) })
	return graced, func() { stop(); cancel() }
}

// announce logs notices and emits them as Events.
func (s *System) announce(ctx context.Context, o *object, notices ...notice) {
	ctx, cancel := withGrace(ctx)
	defer cancel()
	for _, n := range notices {
		s.env.Log.Info("chaos "+strings.ToLower(strings.TrimSuffix(n.reason, "Inited")), "namespace", o.Namespace, "object", o.ref().String(), "detail", n.message)
		kind := corev1.EventTypeNormal
		if n.reason == "Failed" || n.reason == "Forbid" || n.reason == "MissSchedule" {
			kind = corev1.EventTypeWarning
		}
		about := corev1.ObjectReference{APIVersion: APIVersion, Kind: o.Kind, Namespace: o.Namespace, Name: o.Name, UID: o.UID}
		s.env.Client.CreateEvent(ctx, about, kind, n.reason, clip(n.message))
	}
}
