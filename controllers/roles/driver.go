package roles

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/state"
)

// Detect implements workload.Driver, for the workloads that declare their roles and report them.
func (s *Controller) Detect(pods []*corev1.Pod) bool { return s.Labels.GroupOf(pods[0]).Name != "" }

// Observe implements workload.Driver.
func (s *Controller) Observe(ctx context.Context, name state.Name, pods []*corev1.Pod) (topology workload.Topology, err error) {
	s.starting.Do(s.start)
	for _, informer := range s.parents {
		err = cmp.Or(err, informer.WaitSynced(ctx))
	}
	p := s.live.parentOf(name)
	if p == nil {
		return topology, err
	}
	s.watchingEvents.Do(s.watchEvents)
	for _, informer := range s.eventSources {
		err = cmp.Or(err, informer.WaitSynced(ctx))
	}
	for _, m := range decide(p, pods, s.eventsOf(pods), false, time.Now()).members {
		// Where nobody writes the label, the probe's word stands.
		label := m.pod.Labels[roleLabel]
		declared, _ := p.find(cmp.Or(label, m.role))
		topology.Members = append(topology.Members, workload.Member{Name: m.pod.Name, Role: cmp.Or(label, declared.label), Primary: declared.primary})
	}
	return topology, err
}
