//go:build integration

// Package redis_test runs the engine against real Redis servers in the sandbox.
package redis_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/ballast-ops/ballast/controllers"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/redistest"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestMain(m *testing.M) {
	redistest.Overlap()
	os.Exit(harness.Main(m))
}

// scene is one test's namespace.
type scene struct {
	*testing.T
	namespace string
}

func newScene(t *testing.T) scene {
	sandboxtest.NeedRedis(t)
	t.Parallel()
	return scene{t, sandboxtest.Namespace(t)}
}

func (s scene) cluster(name string, spec sandboxtest.RedisSpec) sandboxtest.Redis {
	return sandboxtest.RedisCluster(s, sandboxtest.Client(s), s.namespace, name, spec)
}

func (s scene) ref(kind, name string) state.Ref {
	return state.Ref{Kind: kind, Namespace: s.namespace, Name: name}
}

// engine starts what one ballast process would run.
func (s scene) engine(settings state.Settings) *controllers.Engine {
	return s.engineFor(sandboxtest.Shared(s).Kubeconfig(), settings)
}

func (s scene) engineFor(kubeconfig string, settings state.Settings) *controllers.Engine {
	s.Helper()
	flags := genericclioptions.NewConfigFlags(false)
	flags.KubeConfig = &kubeconfig
	target, err := kube.Resolve(flags, "")
	s.must(err)
	if settings.StateDir == "" {
		settings.StateDir = s.TempDir()
	}
	settings.RedisDial = "direct"
	log := slog.New(slog.NewTextHandler(s.Output(), nil))
	engine, err := controllers.New(target, kube.Scope{Namespaces: []string{s.namespace}}, settings, nil, log)
	s.must(err)
	s.Cleanup(engine.Stop)
	return engine
}

func (s scene) command() *controllers.Engine {
	return s.engine(state.Settings{Process: state.CommandProcess})
}

func (s scene) viewer() *controllers.Engine {
	engine := s.engine(state.Settings{Process: state.ReadProcess})
	engine.Watch("redis")
	return engine
}

func (s scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s scene) plan(request state.Request) *state.Proposal {
	s.Helper()
	proposal, err := s.command().Plan(s.Context(), request)
	s.must(err)
	return proposal
}

func (s scene) execute(proposal *state.Proposal) string {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), 2*time.Minute)
	defer cancel()
	outcome, err := proposal.Execute(ctx, func(state.Progress) {})
	s.must(err)
	return outcome.Message
}

func (s scene) do(request state.Request) string {
	s.Helper()
	return s.execute(s.plan(request))
}

func (s scene) refused(request state.Request, want string) {
	s.Helper()
	if _, err := s.command().Plan(s.Context(), request); !state.IsRefusal(err) || !strings.Contains(err.Error(), want) {
		s.Fatalf("%s: got %v, want a refusal with %q", request.Command(), err, want)
	}
}

// row waits until the viewer's row of a name passes a check.
func (s scene) row(viewer *controllers.Engine, name, what string, check func(state.RedisCluster) bool) (found state.RedisCluster) {
	s.Helper()
	sandboxtest.Eventually(s, name+" "+what, func() error {
		rows := viewer.Store().Redis.All()
		for _, found = range rows {
			if found.Name == name && check(found) {
				return nil
			}
		}
		return fmt.Errorf("the rows are %+v", rows)
	})
	return found
}

// even reports whether a cluster is sound, with so many shards of one size and a replica for each.
func even(shards int) func(state.RedisCluster) bool {
	return func(row state.RedisCluster) bool {
		for _, node := range row.Nodes {
			if extra := node.Slots - state.RedisSlots/shards; node.Role == state.RedisMaster && extra != 0 && extra != 1 {
				return false
			}
		}
		return row.State == state.RedisOK && row.Shards == shards && len(row.Nodes) == 2*shards && len(row.WithoutReplica) == 0
	}
}
