package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	redisdriver "github.com/ballast-ops/ballast/controllers/driver/redis"
	"github.com/ballast-ops/ballast/controllers/driver/redis/pods"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/redis/admin"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
)

// abandonedAfter is how long the same slots must stay open before a reconciler
// finishes them. Another tool may be at work on a big key.
const abandonedAfter = 10 * time.Second

// nextAction is what one reconcile of a resource concludes. At most one of write and step is set.
type nextAction struct {
	phase string
	// text says what is done next, what is waited for, or what is wrong.
	text    string
	write   *write
	step    *admin.Step
	waiting bool
	refused bool
	// shaped means that the cluster has the shards and pods that the spec asks for.
	shaped bool
	// lost is a loss of data that nobody has acknowledged.
	lost string
	// unready names the pods that no Service leads to, once nothing else is left to do.
	unready []string
	cluster *topology.Cluster
}

func (v nextAction) acts() bool { return v.write != nil || v.step != nil }

// id is zero for a next action that does not act.
func (v nextAction) id() (id admin.StepID) {
	if v.step != nil {
		return v.step.ID
	} else if v.write != nil {
		return admin.StepID{Kind: admin.StepWrite, Subject: v.write.object}
	}
	return id
}

func (v nextAction) done() bool { return !v.acts() && !v.waiting && v.phase == phaseRunning }

func (v nextAction) doing(w *write) nextAction {
	v.write, v.text = w, w.text
	return v
}

func (v nextAction) taking(step admin.Step) nextAction {
	v.step, v.text = &step, step.Text
	return v
}

func (v nextAction) waitingFor(format string, args ...any) nextAction {
	v.waiting, v.text = true, waitingPrefix+fmt.Sprintf(format, args...)
	return v
}

// observed is all that a decision is made from.
type observed struct {
	*redisResource
	*owned
	cluster *topology.Cluster
	// passwordOf has the password that each server was last taught, by run id.
	passwordOf map[string]string
}

func (s observed) decide() nextAction {
	v := nextAction{phase: s.phase(), cluster: s.cluster, lost: s.loss().Message}
	expected := 0
	for _, set := range s.sets {
		if set.DeletionTimestamp != nil {
			return v.waitingFor("StatefulSet %s is being replaced", set.Name)
		}
		expected += int(*set.Spec.Replicas)
	}
	if v = s.startAOF(v); v.acts() || v.waiting {
		return v
	}
	if w := cmp.Or(s.startInParallel(), s.nextWrite(s.redisResource)); w != nil {
		return v.doing(w)
	}
	for _, set := range s.sets {
		if set.Status.ObservedGeneration < set.Generation || len(s.cluster.Servers()) < expected {
			return v.waitingFor("Kubernetes has yet to act on the StatefulSets")
		}
	}
	for _, stage := range []func(nextAction) nextAction{s.spreadPassword, s.replaceBroken, s.reshape, s.relabel, s.roll} {
		if v = stage(v); v.acts() || v.waiting || v.phase == phaseFailed {
			return v
		}
	}
	if _, rotating := s.rotating(); rotating {
		secret := &corev1.Secret{ObjectMeta: s.meta(s.Name, nil), Data: map[string][]byte{passwordKey: []byte(s.current())}}
		return v.doing(s.secretWrite(s.password, secret))
	}
	if w := s.budgetWrite(s.redisResource); w != nil {
		return v.doing(w)
	}
	v.phase, v.text = phaseRunning, "the server answers"
	v.unready = kube.Names(slices.DeleteFunc(slices.Clone(s.pods), func(pod *corev1.Pod) bool { return s.leaving(pod.Name) || kube.PodReady(pod) }))
	if s.isCluster() {
		v.text = fmt.Sprintf("%d shards, each with a replica in sync", s.size())
	}
	return v
}

func (s observed) phase() string {
	_, rotating := s.rotating()
	switch {
	case s.Status.ClusterSize == 0:
		return phaseCreating
	case s.size() < s.mostPods():
		return phaseDeleting
	case s.size() > s.Status.ClusterSize:
		return phaseAdding
	case s.size() < s.Status.ClusterSize:
		return phaseDeleting
	case rotating || len(s.outdated()) > 0 || s.nextWrite(s.redisResource) != nil:
		return phaseUpdating
	}
	return phaseRunning
}

func (s observed) leaving(pod string) bool {
	_, ordinal := kube.SplitOrdinal(pod)
	return ordinal >= int(s.size())
}

// outdated returns the pods that stay and do not run their StatefulSet's present template.
func (s observed) outdated() []*corev1.Pod {
	var old []*corev1.Pod
	for _, pod := range s.pods {
		set := s.sets[pod.Labels["role"]]
		if set != nil && pod.DeletionTimestamp == nil && !s.leaving(pod.Name) && pod.Labels[appsv1.StatefulSetRevisionLabel] != set.Status.UpdateRevision {
			old = append(old, pod)
		}
	}
	return old
}

func (s observed) reshape(v nextAction) nextAction {
	if !s.isCluster() {
		if len(s.cluster.Unreachable) > 0 {
			return v.waitingFor("%s: %v", s.cluster.Unreachable[0].Name, s.cluster.Unreachable[0].Err)
		}
		v.shaped = true
		return v
	}
	decision := admin.Reshape(s.cluster, admin.Shape{
		Shards: int(s.size()), Replicas: 1, Leaving: s.leaving, WasFormed: s.Status.ClusterSize > 0,
		// Once the size is reached, weights that someone has set are left alone.
		Even: v.phase == phaseCreating || v.phase == phaseAdding || v.phase == phaseDeleting,
		// With no PVCs, nothing that a lost pod held can ever come back.
		Rules: admin.Rules{AllPods: true, AcceptLoss: s.Spec.Storage == nil, OpenFor: abandonedAfter},
	})
	if v = v.following(decision); v.acts() || v.waiting || v.phase == phaseFailed {
		return v
	}
	for _, role := range s.roles() {
		if set := s.sets[role]; *set.Spec.Replicas > s.size() {
			return v.taking(s.shrink(set))
		}
	}
	v.shaped = true
	return v
}

func (v nextAction) following(decision admin.Decision) nextAction {
	switch {
	case len(decision.Steps) > 0:
		return v.taking(decision.Steps[0])
	case decision.Wait != nil:
		return v.waitingFor("%v", decision.Wait)
	case len(decision.Left) > 0:
		v.phase, v.text = phaseFailed, decision.Left[0]
	}
	return v
}

// shrink removes pods that are out of the cluster already.
func (s observed) shrink(set *appsv1.StatefulSet) admin.Step {
	leaving := topology.Filter(s.cluster.Unjoined, func(m *topology.Member) bool { return s.leaving(m.Name) })
	return admin.NewStep(admin.StepShrink, set.Name, fmt.Sprintf("Shrink StatefulSet %s to %d pods", set.Name, s.size()), func(ctx context.Context, session *admin.Session) error {
		if err := session.SaveEmpty(ctx, leaving); err != nil {
			return err
		}
		return pods.SetCount(ctx, s.client, set, int(s.size()))
	})
}

// relabel keeps the Services on the live roles.
func (s observed) relabel(v nextAction) nextAction {
	for _, pod := range s.pods {
		m, role := s.cluster.Named(pod.Name), roleSlave
		if m == nil || m.ID == "" || pod.Labels[pods.RoleLabel] == "" || s.leaving(pod.Name) {
			continue
		}
		if m.IsMaster() {
			role = roleMaster
		}
		if pod.Labels[pods.RoleLabel] != role {
			shown := func(now *corev1.Pod) bool { return now.UID != pod.UID || now.Labels[pods.RoleLabel] == role }
			return v.doing(&write{object: "pod/" + pod.Name, text: fmt.Sprintf("Label %s as a %s", pod.Name, role), pod: pod, shown: shown, run: func(ctx context.Context) error {
				return pods.SetRole(ctx, s.client, pod, role)
			}})
		}
	}
	return v
}

func (s observed) restart(pod *corev1.Pod, why string) *write {
	shown := func(now *corev1.Pod) bool { return now.UID != pod.UID || now.DeletionTimestamp != nil }
	return &write{object: "pod/" + pod.Name, text: fmt.Sprintf("Restart %s, %s", pod.Name, why), pod: pod, shown: shown, run: func(ctx context.Context) error {
		return s.client.DeletePod(ctx, pod)
	}}
}

// replaceBroken lets a corrected spec reach a pod that an earlier one broke.
func (s observed) replaceBroken(v nextAction) nextAction {
	for _, pod := range s.outdated() {
		// With no PVC, deleting a pod that has run would drop what its next start could load.
		if m := s.cluster.Named(pod.Name); m != nil && errors.Is(m.Err, podclient.ErrNotRunning) && (s.Spec.Storage != nil || len(s.cluster.Uncovered()) == 0 || len(s.cluster.Members) == 0) {
			return v.doing(s.restart(pod, "which does not run, with the new spec"))
		}
	}
	return v
}

// roll restarts one replica, or else makes a replica of one master.
func (s observed) roll(v nextAction) nextAction {
	outdated := s.outdated()
	if len(outdated) == 0 {
		return v
	}
	v.phase = phaseUpdating
	if !s.isCluster() {
		change := workload.Change{Disruption: workload.Maintenance, Members: []string{outdated[0].Name}}
		if err := redisdriver.WorkloadOf(s.cluster).Gate(change); err != nil {
			return v.waitingFor("%v", err)
		}
		return v.doing(s.restart(outdated[0], "with the new spec"))
	}
	names := kube.Names(outdated)
	name, first, wait := admin.NextRestart(s.cluster, names)
	switch {
	case wait != nil:
		return v.waitingFor("%v", wait)
	case first != nil:
		return v.taking(*first)
	}
	w := s.restart(outdated[slices.Index(names, name)], "a replica, with the new spec")
	if m := s.cluster.Named(name); s.Spec.Storage != nil && strings.HasPrefix(m.NodesFile, "/node-conf/") {
		// It would come back with its keys and no identity, and PVC their slots.
		return v.taking(admin.NewStep(admin.StepRestart, name, w.text+", emptied as its nodes.conf is not on its volume", func(ctx context.Context, session *admin.Session) error {
			if err := session.Empty(ctx, s.cluster, m); err != nil {
				return err
			}
			return w.run(ctx)
		}))
	}
	return v.doing(w)
}

// startInParallel replaces a StatefulSet that starts a pod only once the one before is Ready.
// No pod of a cluster is Ready alone. The next reconcile makes the StatefulSet again, around its pods.
func (s observed) startInParallel() *write {
	for _, role := range s.roles() {
		if set := s.sets[role]; set != nil && s.isCluster() && set.Spec.PodManagementPolicy != appsv1.ParallelPodManagement {
			return &write{object: "statefulset/" + set.Name, text: fmt.Sprintf("Replace StatefulSet %s, keeping its pods, so that they start in parallel", set.Name), run: func(ctx context.Context) error {
				return s.deleteToRecreate(ctx, s.redisResource, set)
			}}
		}
	}
	return nil
}

// spreadPassword has running servers accept the new password beside the old, so
// that old and new pods replicate from each other while they are replaced.
func (s observed) spreadPassword(v nextAction) nextAction {
	old, rotating := s.rotating()
	pending := topology.Filter(slices.Concat(s.cluster.Members, s.cluster.Unjoined), func(m *topology.Member) bool {
		password, known := s.passwordOf[m.Info.RunID]
		return !known || password != s.current()
	})
	if !rotating || len(pending) == 0 {
		return v
	}
	return v.taking(admin.NewStep(admin.StepAddPassword, "", "Let the running servers accept the new password too", func(ctx context.Context, session *admin.Session) error {
		if err := session.AddPassword(ctx, pending, old, s.current()); err != nil {
			return err
		}
		for _, m := range pending {
			s.passwordOf[m.Info.RunID] = s.current()
		}
		return nil
	}))
}
