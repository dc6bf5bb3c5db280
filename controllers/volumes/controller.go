// Package volumes shows the phase of every PVC, and resizes PVCs, StatefulSets and TidbClusters.
package volumes

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/volumes/modifier"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// Config is what the controller works with.
type Config struct {
	Client  *kube.Client
	Cache   *kube.Cache
	Store   *state.Store
	Workers *worker.Group
	Runner  *runner.Runner
	Policy  *runner.Policy
	Log     *slog.Logger
	Process state.Process
	// WorkloadOf names a pod's workload.
	WorkloadOf func(*corev1.Pod) string
	// Fetch reads an object for a row, from the mirror if the link is down.
	Fetch     func(context.Context, *kube.Client, schema.GroupVersionResource, state.Name) (*unstructured.Unstructured, time.Time, error)
	Modifiers modifier.ByProvisioner
	// DialDirect reaches pods at their own addresses, with no port-forward.
	DialDirect bool
}

// Controller shows PVCs and resizes them.
type Controller struct {
	Config
	operator *kube.Detector
	// viewed is true while someone has the Volumes view open.
	viewed atomic.Bool
	// lister is nil until Watch.
	lister atomic.Pointer[lister]
}

// New registers the handler of resizes, and starts nothing.
func New(config Config) *Controller {
	s := &Controller{Config: config, operator: kube.NewDetector(config.Client, operatorSigns)}
	runner.Register(s.Runner, operationKind, s.resize)
	runner.Register(s.Runner, state.OperationResizeCluster, s.resizeCNPG)
	s.Runner.SetReviewer(operationKind, s.review)
	return s
}

// Watch publishes a row for each PVC, and follows TidbClusters while the system is managed.
func (s *Controller) Watch() {
	if s.Cache == nil {
		return
	}
	l := newLister(s)
	s.lister.Store(l)
	l.start()
	startFollower(s, l)
}

// SetActiveView says which view is open. Kubelets are asked for usage only while it is the Volumes view.
func (s *Controller) SetActiveView(view state.View) {
	viewed := view == state.ViewVolumes
	if was, l := s.viewed.Swap(viewed), s.lister.Load(); viewed && !was && l != nil {
		l.usage.wake()
	}
}
