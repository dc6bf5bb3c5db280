package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
