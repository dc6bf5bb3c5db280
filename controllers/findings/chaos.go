package findings

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/state"
)

const (
	// overdueGrace is how long a reconciler may take to end a fault.
	overdueGrace  = 10 * time.Second
	deletionGrace = 30 * time.Second
)

func (r *report) experiment(e state.Experiment) {
	a, recoverIt := r.about(e.Ref(), e.Touches), workload.RunAction(state.Ballast("recover").On(e.Ref()))
	switch {
	case !e.DeletedAt.IsZero() && r.past(e.DeletedAt.Add(deletionGrace)):
		a.Add(state.Problem, "stuck-deletion", recoverIt, "its deletion began at %s and has not finished; %s", e.DeletedAt.UTC().Format(time.RFC3339), e.Reason)
	case e.State == state.ChaosStuck:
		a.Add(state.Problem, "stuck-record", recoverIt, "%s", e.Reason)
	case e.InForce && len(e.Records) > 0 && !slices.ContainsFunc(e.Records, mayBeDown) && !e.Deadline.IsZero() && r.past(e.Deadline.Add(overdueGrace)):
		a.Add(state.Warning, "fault-overdue", recoverIt, "its pods have their images back, but no ballast has closed its records")
	case e.InForce && !e.Deadline.IsZero() && r.past(e.Deadline.Add(overdueGrace)):
		a.Add(state.Problem, "fault-overdue", recoverIt, "its %s should have ended at %s", e.Action, e.Deadline.UTC().Format(time.RFC3339))
	}
}

func mayBeDown(record state.Record) bool {
	return record.Phase != state.NotInjected && !record.Restored
}

func (r *report) pausedPod(pod *corev1.Pod, name string, note fault.Paused, owned bool) {
	a := r.about(state.Ref{Kind: state.KindPod, Namespace: pod.Namespace, Name: pod.Name}, []state.Name{{Namespace: pod.Namespace, Name: name}})
	sweep := workload.Fix{Command: state.Ballast("recover --all").In(pod.Namespace), Action: "recover-all"}
	// An overdue experiment that is in view has a finding of its own.
	if !owned {
		a.Add(state.Problem, "left-paused", sweep, "it runs a pause image that %s left behind", note.Owner)
	} else if note.Owner.Namespace != pod.Namespace && !note.Until.IsZero() && r.past(note.Until.Add(overdueGrace)) {
		a.Add(state.Problem, "left-paused", sweep, "%s in %s should have restored its image at %s", note.Owner, note.Owner.Namespace, note.Until.Format(time.RFC3339))
	}
}

func (r *report) operation(op state.Operation) {
	if op.State != state.Interrupted {
		return
	}
	a := r.about(op.Ref(), op.Touches)
	if op.Command == "" {
		journal := state.Ref{Kind: "configmap", Namespace: op.Namespace, Name: "ballast-" + op.Name}
		a.Add(state.Problem, "interrupted-operation", workload.Run(state.Kubectl("get").On(journal).With("-o", "yaml")), "%s", op.Message)
		return
	}
	a.Add(state.Problem, "interrupted-operation", finish(op), "%s, asked by %s, is interrupted. %s", op.Command, op.AskedBy, op.Message)
}

// finish resumes an operation, but cancels a drill: a drill never goes on, and this undoes its fault.
func finish(op state.Operation) workload.Fix {
	if op.Kind == state.OperationDrill {
		return workload.Fix{Command: state.Ballast("cancel").On(op.Ref()), Action: "operations"}
	}
	return workload.Fix{Command: state.Ballast("resume").On(op.Ref()), Action: "operations"}
}
