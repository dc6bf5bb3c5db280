package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/state"
)

// CreateEvent writes an Event at once, since client-go's recorder loses them when a command exits.
// The caller's record is elsewhere too, so an Event that cannot be written is dropped.
func (c *Client) CreateEvent(ctx context.Context, about corev1.ObjectReference, eventType, reason, message string) {
	now := metav1.Now()
	_, _ = c.CoreV1().Events(about.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: about.Name[:min(len(about.Name), 50)] + "-"},
		InvolvedObject: about, Type: eventType, Reason: reason, Message: message,
		Count: 1, FirstTimestamp: now, LastTimestamp: now, Source: corev1.EventSource{Component: FieldManager},
	}, metav1.CreateOptions{FieldManager: FieldManager})
}

// ReferenceTo names a target for an Event. `kubectl describe` finds Events by the UID, so that is read live.
func (c *Client) ReferenceTo(ctx context.Context, target state.Ref) corev1.ObjectReference {
	resource := ResourceOf(target.Kind)
	about := corev1.ObjectReference{APIVersion: resource.GroupVersion().String(), Kind: apiKinds[target.Kind], Namespace: target.Namespace, Name: target.Name}
	if live, err := c.Metadata.Resource(resource).Namespace(target.Namespace).Get(ctx, target.Name, metav1.GetOptions{}); err == nil {
		about.UID = live.UID
	}
	return about
}
