// Package maintenance holds the work that is written once for every database, over its driver:
// drills, switchovers, restarts and drains.
package maintenance

import (
	labeldriver "github.com/ballast-ops/ballast/controllers/driver/labels"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// Config is what the controller works with.
type Config struct {
	Client    *kube.Client
	Cache     *kube.Cache
	Store     *state.Store
	Runner    *runner.Runner
	Workloads *workload.Reader
	Labels    *labeldriver.Driver
	Injector  fault.Injector
}

// Controller plans and runs that work.
type Controller struct{ Config }

// New registers the handlers.
func New(config Config) *Controller {
	s := &Controller{config}
	runner.Register(config.Runner, state.OperationDrill, s.run)
	runner.Register(config.Runner, state.OperationSwitchover, s.runSwitchover)
	runner.Register(config.Runner, state.OperationRestart, s.runRestart)
	runner.Register(config.Runner, state.OperationDrain, s.runDrain)
	config.Runner.SetReviewer(state.OperationSwitchover, reviewOf(describeSwitchover))
	config.Runner.SetReviewer(state.OperationRestart, reviewOf(describeRestart))
	config.Runner.SetReviewer(state.OperationDrain, s.reviewDrain)
	return s
}
