package runner

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

var eventReasons = map[state.OperationState]string{
	state.Done: "OperationDone", state.Failed: "OperationFailed", state.Cancelled: "OperationCancelled", state.Interrupted: "OperationInterrupted",
}

// recordEvent leaves a Kubernetes Event on a target, to say how some work on it has ended.
func (m *Runner) recordEvent(ctx context.Context, target state.Ref, end state.OperationState, message string) {
	if target.Namespace == "" || m.Client.Link.State().State == state.Offline {
		return
	}
	ctx, cancel := worker.Outlast(ctx)
	defer cancel()
	eventType := corev1.EventTypeWarning
	if end == state.Done || end == state.Cancelled {
		eventType = corev1.EventTypeNormal
	}
	m.Client.CreateEvent(ctx, m.Client.ReferenceTo(ctx, target), eventType, eventReasons[end], state.Shorten(state.Sanitize(message), 1000))
}

// RecordEdit leaves the Event of work that has no journal, since the target itself holds its intent.
func (m *Runner) RecordEdit(ctx context.Context, target state.Ref, title string, outcome state.Outcome, err error) {
	end, message := ending(ctx, Journal{}, outcome, err)
	m.recordEvent(ctx, target, end, fmt.Sprintf("%s (asked by %s): %s", title, kube.Person(), message))
}
