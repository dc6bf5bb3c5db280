// Package admin changes who is in a Redis Cluster and in what role: it repairs,
// grows, shrinks and switches over. Each decision is a pure function from a survey
// to the next steps, so any of it can be interrupted and simply run again.
package admin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/redis/mover"
	"github.com/ballast-ops/ballast/controllers/redis/planner"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// Session carries out steps on a cluster whose lock the caller holds.
type Session struct {
	Nodes *pool.Pool
	mover.Options
	// Doing, if set, hears of each step as it begins.
	Doing func(step string)
	// GivingUp, if set, must put a loss on record. The step is not taken if it fails.
	GivingUp func(context.Context, topology.Slots) error
}

// PlanMoves applies a planner to the masters. One with no weight given is drained.
func PlanMoves(cluster *topology.Cluster, weights map[string]float64, plan func([]planner.Shard) ([]planner.Move, error)) ([]mover.Move, error) {
	shards := lo.Map(cluster.Masters(), func(m *topology.Member, _ int) planner.Shard {
		return planner.Shard{ID: m.ID, Slots: m.Slots, Weight: weights[m.ID]}
	})
	planned, err := plan(shards)
	moves := lo.Map(planned, func(move planner.Move, _ int) mover.Move {
		return mover.NewMove(cluster, move.From, move.To, move.Slots)
	})
	return moves, err
}

// Take carries out one step, and waits for the cluster to show its effect.
func (s *Session) Take(ctx context.Context, step Step) error {
	if s.Doing != nil {
		s.Doing(step.Text)
	}
	if err := s.giveUp(ctx, step.GivesUp); err != nil {
		return err
	}
	return step.run(ctx, s)
}

func (s *Session) giveUp(ctx context.Context, slots topology.Slots) error {
	if len(slots) == 0 || s.GivingUp == nil {
		return nil
	}
	return s.GivingUp(ctx, slots)
}

const (
	// A full sync of a large replica is the longest wait that is still progress.
	convergeTimeout = 10 * time.Minute
	stepTimeout     = 30 * time.Second
	maxRepeats      = 3
)

// Converge takes steps until a survey calls for none, and returns that last decision.
func (s *Session) Converge(ctx context.Context, decide func(*topology.Cluster) Decision) (Decision, error) {
	tries := map[StepID]int{}
	for {
		var decision Decision
		var step Step
		var debouncer Debouncer
		var halt error
		_, err := s.Nodes.Await(ctx, cmp.Or(s.Timeout, convergeTimeout), func(cluster *topology.Cluster) error {
			var due bool
			decision = decide(cluster)
			step, due = debouncer.Due(decision, time.Now())
			if halt = s.halted(cluster); halt != nil || due || decision.Idle() {
				return nil
			}
			if decision.Wait != nil && len(decision.Steps) == 0 && s.Doing != nil {
				s.Doing("waiting: " + decision.Wait.Error())
			}
			return cmp.Or(decision.Wait, errors.New("the cluster keeps changing, so something else may be at work on it"))
		})
		if err != nil || decision.Idle() {
			return decision, err
		}
		if halt != nil {
			return decision, halt
		}
		err = s.Take(ctx, step)
		tries[step.ID]++
		if worker.IsTerminal(err) || errors.Is(err, mover.ErrStopped) || ctx.Err() != nil {
			return decision, err
		}
		if tries[step.ID] > maxRepeats {
			return decision, fmt.Errorf("%s: %w", step.Text, cmp.Or(err, errors.New("this has no lasting effect")))
		}
	}
}

// halted returns why no further step may begin. Open slots are finished even when asked to stop.
func (s *Session) halted(cluster *topology.Cluster) error {
	select {
	case <-s.Stop:
		if cluster.CheckNoMigration() == nil {
			return mover.ErrStopped
		}
		if err := cluster.Serving(); err != nil {
			return err
		}
	default:
	}
	return s.fence()
}

func (s *Session) fence() error {
	if s.Fence == nil {
		return nil
	}
	return s.Fence()
}

func (s *Session) do(ctx context.Context, m *topology.Member, args ...any) error {
	if err := s.fence(); err != nil {
		return err
	}
	return s.Nodes.Do(ctx, m, args...)
}

func (s *Session) await(ctx context.Context, ready func(*topology.Cluster) error) error {
	_, err := s.Nodes.Await(ctx, stepTimeout, ready)
	return err
}

// Meter turns the counts of one move into a rate and the time left.
type Meter struct {
	since time.Time
	slots int
}

// Read describes the move as it stands.
func (m *Meter) Read(p mover.Progress, now time.Time) state.Progress {
	if m.since.IsZero() {
		m.since, m.slots = now, p.Slots
	}
	progress := state.Progress{Done: int64(p.Slots), Total: int64(p.TotalSlots), Unit: "slots", Detail: string(p.Method)}
	if p.Waiting != "" {
		progress.Detail = "waiting: " + p.Waiting
	} else if elapsed := now.Sub(m.since); p.Slots > m.slots && elapsed > 0 {
		progress.Detail = fmt.Sprintf("%s keys/s, %s", state.KeyCount(int64(float64(p.Keys)/elapsed.Seconds())), p.Method)
		progress.Left = elapsed * time.Duration(p.TotalSlots-p.Slots) / time.Duration(p.Slots-m.slots)
	}
	return progress
}

// AddPassword has servers accept a new password beside the old one, and then use
// it toward their masters. Either may be empty, which means none.
func (s *Session) AddPassword(ctx context.Context, servers []*topology.Member, old, fresh string) error {
	// The hash keeps the password out of any error that repeats the command.
	rule := fmt.Sprintf("#%x", sha256.Sum256([]byte(fresh)))
	if fresh == "" {
		rule = "nopass"
	}
	for _, m := range servers {
		if old == "" {
			break // They accept any password already, and adding one would end that.
		}
		if err := s.do(ctx, m, "acl", "setuser", "default", rule); err != nil {
			return err
		}
	}
	for _, m := range servers {
		if err := s.do(ctx, m, "config", "set", "masteruser", "default"); err != nil {
			return err
		}
		if err := s.do(ctx, m, "config", "set", "masterauth", fresh); err != nil {
			return err
		}
	}
	return nil
}
