package etcd

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/state"
)

const (
	nearlyFull = 0.80
	noSpace    = "NOSPACE"
)

// alarm is raised for one member. Every member reports it, and the whole cluster refuses writes.
type alarm struct{ memberID, kind string }

var alarmText = regexp.MustCompile(`(?:memberID:\s*(\d+)\s+)?alarm:\s*(\w+)`)

func (r reply) alarms() []alarm {
	return lo.Map(alarmText.FindAllStringSubmatch(strings.Join(r.status.Errors, "\n"), -1), func(match []string, _ int) alarm { return alarm{match[1], match[2]} })
}

// worstAlarm puts corruption first, which freeing space would not cure.
func (r reply) worstAlarm() alarm {
	return lo.FindOrElse(r.alarms(), lo.FirstOrEmpty(r.alarms()), func(a alarm) bool { return a.kind != noSpace })
}

func (r *reply) describeAlarms() {
	for _, a := range r.alarms() {
		if a.memberID != r.status.Header.MemberID {
			continue
		} else if r.State = a.kind; a.kind != noSpace {
			r.Unfit = "has the alarm " + a.kind
			break
		}
	}
	if a := r.worstAlarm(); r.Primary && a.kind != "" {
		r.Refuses = "is stopped by the alarm " + a.kind
	}
}

// blameAlarm names the member that an alarm is for, since the cure for corruption is to wipe that one.
func blameAlarm(replies []reply) {
	for i, leader := range replies {
		if leader.Refuses == "" {
			continue
		}
		a := leader.worstAlarm()
		culprit, answers := lo.Find(replies, func(r reply) bool { return r.Role != "" && r.status.Header.MemberID == a.memberID })
		switch {
		case !answers:
			replies[i].Refuses += lo.Ternary(a.memberID == "", "", " on the member "+hexID(a.memberID))
			replies[i].Fix = workload.Run(leader.etcdctl("member", "list"))
		case culprit.Name == leader.Name:
			replies[i].Refuses = "has the alarm " + a.kind
		default:
			replies[i].Refuses += " on " + culprit.Name
			replies[i].Fix = workload.ReadLog(culprit.Pod.Namespace, culprit.Name, culprit.Container)
		}
	}
}

func checkSize(ctx context.Context, seen *workload.Topology, answered, replies []reply) {
	fullest := lo.MaxBy(answered, func(a, b reply) bool { return a.status.Size > b.status.Size })
	quota := fullest.status.Quota
	if quota == 0 {
		quota = fullest.access.readQuota(ctx, fullest.Pod)
	}
	free := workload.Fix{Command: fullest.etcdctl("compact", "--physical", fmt.Sprint(fullest.status.Header.Revision))}
	for _, r := range answered {
		free.Then = append(free.Then, r.etcdctl("defrag"))
	}
	size := fmt.Sprintf("%s of its quota of %s", state.MemorySize(fullest.status.Size), state.MemorySize(quota))
	if at := slices.IndexFunc(replies, func(r reply) bool { return r.Primary && r.worstAlarm().kind == noSpace }); at >= 0 {
		free.Then = append(free.Then, fullest.etcdctl("alarm", "disarm"))
		replies[at].Fix = free
		if quota > 0 {
			replies[at].Refuses += ", with " + size + " used"
		}
	} else if quota > 0 && float64(fullest.status.Size) >= nearlyFull*float64(quota) {
		seen.Conditions = append(seen.Conditions, workload.Condition{
			Severity: state.Warning, Check: "nearly-full", Fix: free, Evidence: fmt.Sprintf("%s has used %s, at which it stops taking writes", fullest.Name, size),
		})
	}
}
