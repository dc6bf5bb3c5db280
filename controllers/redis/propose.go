package redis

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	redisdriver "github.com/ballast-ops/ballast/controllers/driver/redis"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/redis/mover"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/state"
)

// gossipTimeout is how long news may take to reach every node of a sound cluster.
const gossipTimeout = 3 * time.Second

func (t *Target) spec(kind string, request state.Request, plan any) *runner.Operation {
	return &runner.Operation{Kind: kind, System: state.SystemRedis, Request: request, TargetUID: t.uid, Workloads: t.lockNames(), Plan: plan}
}

// awaitGossip gives nodes that merely lag behind a moment to agree.
func (t *Target) awaitGossip(ctx context.Context) {
	if t.Cluster.Serving() == nil && t.Cluster.CheckNoMigration() == nil && t.Cluster.Agreed() != nil {
		if cluster, _ := t.nodes.Await(ctx, gossipTimeout, (*topology.Cluster).Settled); cluster != nil {
			t.Cluster = cluster
		}
	}
}

// requireHealthy refuses a cluster that is failing or that something else is resharding.
func (t *Target) requireHealthy(ctx context.Context, verb string) (err error) {
	t.awaitGossip(ctx)
	if err := t.Cluster.CheckNoMigration(); err != nil {
		return fmt.Errorf("cannot %s %s: %w, so something else may be resharding it; if nothing is, run %s", verb, t.Ref, err, repairHint(t.Ref))
	}
	if err = t.Cluster.Settled(); err == nil && len(t.Cluster.Missing()) > 0 {
		err = fmt.Errorf("%s has failed", t.Cluster.Describe(t.Cluster.Missing()[0]))
	}
	if err != nil && len(t.Cluster.WithStaleAddress()) > 0 {
		// Waiting does not help once every pod has moved.
		return fmt.Errorf("cannot %s %s: %w; run %s first", verb, t.Ref, err, repairHint(t.Ref))
	}
	if err != nil {
		return fmt.Errorf("cannot %s %s: %w; wait for it to recover, or see what %s offers", verb, t.Ref, err, repairHint(t.Ref))
	}
	return nil
}

// joinHint names the pods that are outside a cluster, and the command that joins them.
func joinHint(ref state.Ref, cluster *topology.Cluster) string {
	if len(cluster.Unjoined) == 0 {
		return ""
	}
	hint := "; not in the cluster, and so left out: " + state.JoinMax(redisdriver.NamesOf(cluster.Unjoined), 4)
	if shards := len(cluster.Owners()); ref.Kind != state.KindPod && shards > 0 {
		// As many shards as the pods make, at the present number of replicas.
		hint += fmt.Sprintf(" (%s joins pods)", scaleHint(ref, max(shards, shards*len(cluster.Servers())/len(cluster.Members))))
	}
	return hint
}

func (t *Target) typedName() string {
	return strings.TrimPrefix(strings.TrimPrefix(t.Name, "redis://"), "rediss://")
}

// describeMoves gives the table of moves, refuses those that would lose keys, and warns of what could hurt.
func (t *Target) describeMoves(ctx context.Context, moves []mover.Move, method mover.Method, rules mover.Rules) (state.Plan, error) {
	loads, err := rules.Validate(ctx, t.nodes, t.Cluster, moves)
	if err != nil {
		return state.Plan{}, err
	}
	plan := state.Plan{Table: [][]string{{"FROM", "TO", "SLOTS", "KEYS", "SIZE", "METHOD"}}}
	for i, move := range moves {
		source, target, load := t.Cluster.Member(move.From[0]), t.Cluster.Member(move.To[0]), loads[i]
		used := mover.Classic
		if method != mover.Classic && mover.CanBeAtomic(source, target) {
			used = mover.Atomic
		} else if method == mover.Atomic {
			return plan, fmt.Errorf("atomic migration needs Redis 8.4 or Valkey 9 at both ends, but %s runs %s and %s runs %s; use --method auto",
				source.Name, source.Info.Server(), target.Name, target.Info.Server())
		}
		plan.Table = append(plan.Table, []string{source.Name, target.Name, strconv.Itoa(move.Slots.Count()), strconv.FormatInt(load.Keys, 10), state.MemorySize(load.Bytes), string(used)})
		for _, key := range load.Big {
			plan.Warnings = append(plan.Warnings, fmt.Sprintf("Big key %.60q (%s) on %s: clients may stall while it moves.", key.Name, state.MemorySize(key.Bytes), source.Name))
		}
		if load.Unsearched {
			plan.Warnings = append(plan.Warnings, fmt.Sprintf("%s may hold big keys: it uses more memory than a sample explains, and has too many keys to search.", source.Name))
		}
	}
	if len(moves) == 0 {
		plan.Table = nil
	}
	gains := mover.Gains(moves, loads)
	for _, m := range t.Cluster.Masters() {
		if after := m.Info.UsedMemory + gains[m.ID]; gains[m.ID] > 0 && m.MemoryLimit > 0 && after > m.MemoryLimit*9/10 {
			plan.Warnings = append(plan.Warnings, fmt.Sprintf("%s is short of memory: it would use about %s of its %s.", m.Name, state.MemorySize(after), state.MemorySize(m.MemoryLimit)))
		}
	}
	return plan, nil
}

// describeSafeguards says what a move does besides moving keys, and what the user has accepted.
func (t *Target) describeSafeguards(plan *state.Plan, risks state.MoveRisks) {
	masters := t.Cluster.Masters()
	if len(masters) < len(t.Cluster.Members) {
		plan.Steps = append(plan.Steps, "If a master of the move crashes, promote its replica at once.")
	}
	if slices.ContainsFunc(masters, (*topology.Member).SnapshotsOnly) {
		plan.Steps = append(plan.Steps, "Have both ends take a snapshot afterwards, as they have no AOF.")
	}
	if bare := topology.Filter(masters, func(m *topology.Member) bool { return m.Persistence() == "none" }); len(bare) > 0 {
		plan.Warnings = append(plan.Warnings, fmt.Sprintf("No persistence on %s: a master that restarts comes back empty.", state.JoinMax(redisdriver.NamesOf(bare), 3)))
	}
	if risks.AcceptFewerCopies {
		plan.Warnings = append(plan.Warnings, "--accept-fewer-copies: moved keys may end on a single server, and are lost if it fails.")
	}
	if risks.AcceptEviction {
		plan.Warnings = append(plan.Warnings, "--accept-eviction: a target that is full drops keys, old or moved.")
	}
}

// takeover is what an operation inherits from the interrupted one that it replaces. It is stored in plans.
type takeover struct {
	// Moves are done or under way.
	Moves  []mover.Move  `json:"moves,omitempty"`
	Record *mover.Record `json:"record,omitempty"`
}

// interrupted returns the unfinished operation on a target, or nil. Any open slots are that one's.
func (s *Controller) interrupted(ctx context.Context, t *Target) *runner.Journal {
	// If journals cannot be listed, the check that every operation passes says so.
	journals, _ := s.Runner.List(ctx, t.Ref.Namespace)
	return runner.FindUnfinished(journals, state.SystemRedis, t.lockNames())
}

// takeOver reads what an interrupted operation has left. A damaged journal leaves nothing to inherit.
func (t *Target) takeOver(earlier *runner.Journal) (left takeover) {
	if earlier == nil {
		return left
	}
	var plan struct {
		Moves    []mover.Move `json:"moves"`
		Takeover takeover     `json:"takeover"`
	}
	var stored checkpoint
	_ = json.Unmarshal(earlier.Plan, &plan)
	if json.Unmarshal(earlier.Checkpoint, &stored) == nil {
		left.Record = &stored.Record
	}
	if !stored.TookOver && len(plan.Takeover.Moves) > 0 {
		plan.Moves = plan.Takeover.Moves
	}
	moves := slices.DeleteFunc(plan.Moves, func(m mover.Move) bool { return len(m.From) == 0 || len(m.To) == 0 })
	left.Moves = mover.Begun(t.Cluster, stored.Current(moves))
	stored.Regroupings = nil
	stored.Checked = stored.Checked.Intersect(mover.SlotsOf(left.Moves))
	return left
}

// requireHealthyAfter is requireHealthy for an operation that may replace an interrupted one of its own kind.
func (t *Target) requireHealthyAfter(ctx context.Context, earlier *runner.Journal, kind string) error {
	if earlier == nil {
		return t.requireHealthy(ctx, kind)
	}
	t.awaitGossip(ctx)
	if earlier.Kind == kind && t.Cluster.Serving() == nil && t.Cluster.Agreed() == nil && len(t.Cluster.Missing()) == 0 {
		return nil
	}
	return fmt.Errorf("cannot %s %s: %s (%s), asked by %s, is unfinished; finish it with %s, drop it with %s, or see what %s offers",
		kind, t.Ref, earlier.Name.Name, earlier.Command, earlier.AskedBy, earlier.Hint("resume"), earlier.Hint("cancel"), repairHint(t.Ref))
}

func (t *Target) describeTakeover(plan *state.Plan, earlier *runner.Journal) {
	if earlier == nil {
		return
	}
	step := fmt.Sprintf("Take over from the interrupted %s (%s)", earlier.Name.Name, earlier.Command)
	if open := t.Cluster.Open().Union(t.Cluster.InJobs()); len(open) > 0 {
		step += ", which left " + open.Brief() + " open"
	}
	plan.Steps = slices.Insert(plan.Steps, 0, step+".")
}
