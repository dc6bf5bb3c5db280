package scene

import "time"

const electionTimeout = 1500 * time.Millisecond

// election decides who leads. A member is known by its run, which names one
// start of its container and is empty while the member is down.
type election struct {
	leader    int
	leaderRun string // Empty while nobody leads.
	lostAt    time.Time
}

// step takes in the members' runs. It returns how long to wait before the next
// step, or 0 when only a change of the members can matter.
func (e *election) step(runs []string, now time.Time) time.Duration {
	if e.leaderRun != "" {
		if runs[e.leader] == e.leaderRun {
			return 0
		}
		e.leaderRun, e.lostAt = "", now
	}
	if left := e.lostAt.Add(electionTimeout).Sub(now); left > 0 {
		return left
	}
	// The old leader comes last, so that it follows even when it is back at once.
	var up []int
	for i := range runs {
		if member := (e.leader + 1 + i) % len(runs); runs[member] != "" {
			up = append(up, member)
		}
	}
	if len(up) > len(runs)/2 {
		e.leader, e.leaderRun = up[0], runs[up[0]]
	}
	return 0
}

func (e *election) role(member int) string {
	if e.leaderRun != "" && member == e.leader {
		return leader
	}
	return follower
}
