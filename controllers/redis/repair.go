package redis

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/redis/admin"
	"github.com/ballast-ops/ballast/controllers/redis/mover"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

type repairPlan struct {
	Location   location `json:"place"`
	AcceptLoss bool     `json:"acceptLoss,omitempty"`
	// DropStraysOf has the run ids of the masters whose stray keys are deleted. After a restart they may hold others.
	DropStraysOf []string `json:"dropStrayKeysOfRuns,omitempty"`
	// Resource names the Redis resource, if there is one, in whose status a loss is recorded.
	Resource string   `json:"resource,omitempty"`
	Takeover takeover `json:"takeover,omitzero"`
}

// stuckAfter is how long a user's repair watches open slots before it takes them for abandoned.
const stuckAfter = time.Second

func (p repairPlan) rules() admin.Rules {
	return admin.Rules{AllPods: len(p.Location.Workloads) > 0, AcceptLoss: p.AcceptLoss, OpenFor: stuckAfter}
}

// ProposeRepair plans a repair.
func (s *Controller) ProposeRepair(ctx context.Context, request RepairRequest) (*runner.Proposal, error) {
	target, err := s.openCluster(ctx, request.Target)
	if err != nil {
		return nil, err
	}
	defer target.Close()
	if err := target.requireNoMover(ctx); err != nil {
		return nil, err
	}
	earlier := s.interrupted(ctx, target)
	stored := repairPlan{Location: target.location, AcceptLoss: request.AcceptLoss, Takeover: target.takeOver(earlier)}
	if target.installation.Resource {
		stored.Resource = target.installation.Name
	}
	decision := admin.Repair(target.Cluster, stored.rules())
	strays, unsearched := admin.StrayHolders(ctx, target.nodes, target.Cluster)
	if request.DropStrayKeys && target.Cluster.Settled() == nil {
		for _, m := range strays {
			stored.DropStraysOf = append(stored.DropStraysOf, m.Info.RunID)
		}
	} else if len(decision.Steps) == 0 {
		decision.Left = append(decision.Left, explainStrays(strays, target.Ref)...)
	}
	if len(decision.Steps) == 0 && len(stored.DropStraysOf) == 0 {
		if len(decision.Left) > 0 {
			return nil, fmt.Errorf("cannot repair %s safely: %s", target.Ref, strings.Join(decision.Left, ". Also, "))
		}
		if decision.Wait != nil {
			return nil, fmt.Errorf("cannot repair %s yet: %w; try again in a moment", target.Ref, decision.Wait)
		}
		if unsearched != nil {
			return nil, fmt.Errorf("cannot tell whether %s needs a repair: %w; try again", target.Ref, unsearched)
		}
		if silent := target.Cluster.Unreachable; len(silent) > 0 {
			return runner.Nothing(fmt.Sprintf("%s needs no repair, but %s does not answer: %v", target.Name, silent[0].Name, silent[0].Err)), nil
		}
		if m, found := lo.Find(target.Cluster.Members, func(m *topology.Member) bool { return !m.IsMaster() && !m.InSync() }); found {
			return runner.Nothing(fmt.Sprintf("%s needs no repair, but the replica %s is not in sync; its log says why", target.Name, m.Name)), nil
		}
		return runner.Nothing(target.Name + " needs no repair" + joinHint(target.Ref, target.Cluster)), nil
	}
	plan := state.Plan{Title: "Repair " + target.Name, Steps: decision.Sentences()}
	if len(stored.DropStraysOf) > 0 {
		plan.TypedName = target.typedName()
		plan.Steps = append(plan.Steps, fmt.Sprintf("Delete the keys that %s of slots that other masters serve.", holdOrHolds(strays)))
		plan.Warnings = append(plan.Warnings, "Clients do not see those keys, but some may be the only copy. They are deleted for good.")
	}
	target.describeTakeover(&plan, earlier)
	plan.Steps = append(plan.Steps, "Read the cluster again after each step, and go on until every node agrees.")
	for _, left := range decision.Left {
		plan.Warnings = append(plan.Warnings, "Left as it is: "+left+".")
	}
	if request.AcceptLoss && len(target.Cluster.Missing()) > 0 {
		plan.TypedName = target.typedName()
		plan.Warnings = append(plan.Warnings, "Keys that only a failed master holds are given up for good, even if it comes back.")
	}
	spec := target.spec(kindRepair, request, stored)
	spec.Supersedes = []string{kindRebalance, kindScale, state.OperationSwitchover, kindRepair}
	return &runner.Proposal{Plan: plan, Task: spec}, nil
}

// requireNoMover refuses while the open slots keep changing: another tool is moving them.
func (t *Target) requireNoMover(ctx context.Context) error {
	if t.Cluster.CheckNoMigration() == nil {
		return nil
	}
	if err := worker.Sleep(ctx, stuckAfter); err != nil {
		return err
	}
	before := t.Cluster.Open()
	cluster, err := t.nodes.Survey(ctx)
	if err != nil {
		return err
	}
	t.Cluster = cluster
	if len(cluster.Open()) > 0 && !slices.Equal(before, cluster.Open()) {
		return fmt.Errorf("cannot repair %s: something else is moving its slots right now; let it finish or stop it", t.Ref)
	}
	return nil
}

func holdOrHolds(members []*topology.Member) string {
	return topology.Names(members) + state.ByNumber(len(members), " holds", " hold")
}

func explainStrays(holders []*topology.Member, target state.Ref) []string {
	if len(holders) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("%s keys of slots that other masters serve, as after a restart from an old snapshot; they may be long deleted or the only copy, "+
		"so MIGRATE any that you need to their master, between CLUSTER SETSLOT SLOT IMPORTING MASTER-ID and CLUSTER SETSLOT SLOT STABLE, and delete the rest with %s", holdOrHolds(holders), repairHint(target, "--drop-stray-keys"))}
}

// repairTimeout bounds the wait for a node to be marked failed or for gossip to spread.
const repairTimeout = time.Minute

func (s *Controller) runRepair(ctx context.Context, run *runner.Run, plan repairPlan) (state.Outcome, error) {
	return s.operate(ctx, run, plan.Location, plan.Takeover.Record, func(ctx context.Context, j *job) (string, error) {
		j.GivingUp = func(ctx context.Context, slots topology.Slots) error {
			if plan.Resource != "" {
				if err := s.operator.RecordLoss(ctx, state.Name{Namespace: run.Journal().Target.Namespace, Name: plan.Resource}, slots); err != nil {
					return err
				}
			}
			j.checkpoint.GivenUp = j.checkpoint.GivenUp.Union(slots)
			return j.save(ctx)
		}
		left, err := j.repair(ctx, plan)
		if err != nil {
			return "", worker.Terminal(err)
		}
		if len(left) > 0 {
			return "", worker.Terminalf("repaired what is safe to, but %s", strings.Join(left, ". Also, "))
		}
		cluster, err := j.Nodes.Survey(ctx)
		if err != nil {
			return "", worker.Terminal(err)
		}
		return "repaired; every node agrees" + joinHint(run.Journal().Target, cluster), nil
	})
}

// repair returns the faults that it has left.
func (j *job) repair(ctx context.Context, plan repairPlan) ([]string, error) {
	j.Timeout = repairTimeout
	cluster, err := j.Nodes.Survey(ctx)
	if err != nil {
		return nil, err
	}
	j.checkpoint.NoteMasters(cluster, plan.Takeover.Moves)
	for _, m := range cluster.Masters() {
		if slices.Contains(plan.DropStraysOf, m.Info.RunID) && cluster.Settled() == nil {
			if err := j.DropStrays(ctx, cluster, m); err != nil {
				return nil, err
			}
			j.checkpoint.Unsaved = true // Its snapshot would bring them back.
			if err := mover.Close(ctx, j.Nodes, []mover.Move{mover.NewMove(cluster, m.ID, m.ID, nil)}, j.Options); err != nil {
				return nil, err
			}
		}
	}
	decision, err := j.Converge(ctx, func(now *topology.Cluster) admin.Decision {
		cluster = now
		return admin.Repair(now, plan.rules())
	})
	if err != nil {
		return nil, err
	}
	if earlier := plan.Takeover; earlier.Record != nil && earlier.Record.Unsaved && cluster.Settled() == nil {
		j.checkpoint.Unsaved = true
		if err := mover.Close(ctx, j.Nodes, mover.Begun(cluster, earlier.Moves), j.Options); err != nil {
			return nil, err
		}
	}
	strays, err := admin.StrayHolders(ctx, j.Nodes, cluster)
	return append(decision.Left, explainStrays(strays, j.run.Journal().Target)...), err
}

func repairHint(target state.Ref, flags ...string) string {
	return state.Ballast("repair").On(target).With(flags...).Hint()
}
