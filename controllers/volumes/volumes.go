// Package volumes shows the phase of every claim, and resizes claims, StatefulSets and TidbClusters.
package volumes

import (
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/system"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// System is the volumes system.
type System struct {
	env        *system.Env
	operator   *kube.Detector
	workloadOf func(*corev1.Pod) string
	// viewed is true while someone has the Volumes view open.
	viewed atomic.Bool
	// lister is nil until Watch.
	lister atomic.Pointer[lister]
}

// New registers the runner and starts nothing.
func New(env *system.Env, workloadOf func(*corev1.Pod) string) *System {
	s := &System{env: env, workloadOf: workloadOf, operator: kube.NewDetector(env.Client, operatorSigns)}
	runner.Register(env.Operations, operationKind, s.resize)
	env.Operations.SetReviewer(operationKind, s.review)
	return s
}

// Watch publishes a row for each claim, and follows TidbClusters while the system is managed.
func (s *System) Watch() {
	if s.env.Cache == nil {
		return
	}
	l := newLister(s)
	s.lister.Store(l)
	l.start()
	startFollower(s, l)
}

// Look says which view is open. Kubelets are asked for usage only while it is the Volumes view.
func (s *System) Look(view state.View) {
	viewed := view == state.ViewVolumes
	if was, l := s.viewed.Swap(viewed), s.lister.Load(); viewed && !was && l != nil {
		l.usage.wake()
	}
}
