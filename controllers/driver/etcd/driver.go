// Package etcd is the driver for etcd. It asks each member's JSON gateway, on the client port.
package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/samber/lo"
	"github.com/samber/lo/parallel"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// lagLimit is how many entries a member may have left to apply before etcd itself turns requests away.
const lagLimit = 5000

// Driver implements workload.Driver, workload.MemberReader, workload.Relayer and workload.Switcher.
type Driver struct {
	dialer *podclient.Dialer
	access *podclient.PerPod[access]
}

// New dials nothing.
func New(dialer *podclient.Dialer) *Driver {
	d := &Driver{dialer: dialer}
	d.access = podclient.NewPerPod(dialer, d.readAccess)
	return d
}

// Detect implements workload.Driver.
func (*Driver) Detect(pods []*corev1.Pod) bool {
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return server(pod) != nil })
}

// status is the reply to /v3/maintenance/status. The gateway writes 64-bit numbers as strings.
type status struct {
	Header struct {
		ClusterID string `json:"cluster_id"`
		MemberID  string `json:"member_id"`
		Revision  int64  `json:"revision,string"`
	} `json:"header"`
	Leader    string   `json:"leader"`
	Committed int64    `json:"raftIndex,string"`
	Applied   int64    `json:"raftAppliedIndex,string"`
	Term      int64    `json:"raftTerm,string"`
	Size      int64    `json:"dbSize,string"`
	Quota     int64    `json:"dbSizeQuota,string"`
	Learner   bool     `json:"isLearner"`
	Errors    []string `json:"errors"`
}

// listed is one entry of /v3/cluster/member/list. A member that has never started has no name.
type listed struct {
	ID      string `json:"ID"`
	Name    string `json:"name"`
	Learner bool   `json:"isLearner"`
}

// reply is all that one pod has told.
type reply struct {
	workload.Member
	status status
	access access
	took   time.Duration
	// notServer is true for a pod that only shares the image.
	notServer bool
}

var noBody = struct{}{}

// ReadMember implements workload.MemberReader.
func (d *Driver) ReadMember(ctx context.Context, pod *corev1.Pod) workload.Member {
	return d.ask(ctx, pod).Member
}

func (d *Driver) ask(ctx context.Context, pod *corev1.Pod) (r reply) {
	container := cmp.Or(server(pod), &pod.Spec.Containers[0])
	r.Name, r.Pod, r.Container = pod.Name, pod, container.Name
	var err error
	r.access, err = d.access.Get(ctx, pod)
	if r.notServer = err == nil && !r.access.isServer; r.notServer {
		err = podclient.ErrNotRunning
	}
	if err = cmp.Or(podclient.CheckRunning(pod, container), err); err == nil {
		asked := time.Now()
		err = r.access.call(ctx, pod, podclient.Request{Path: "/v3/maintenance/status", Body: noBody}, &r.status)
		r.took = time.Since(asked)
	}
	if err == nil && r.status.Header.MemberID == "" {
		err = errors.New("its status names no member, so it is not etcd's")
	}
	if err != nil {
		podclient.Blame(&r.Member, "etcd", err)
		if r.Unread != nil && !errors.Is(err, podclient.ErrForbidden) {
			d.access.Invalidate(pod.UID)
		}
		return r
	}
	r.describe()
	return r
}

func (r *reply) describe() {
	s := r.status
	r.Primary = s.Leader == s.Header.MemberID
	r.Role, r.State, r.Replica, r.Timeline = lo.Ternary(r.Primary, "leader", "follower"), "running", !r.Primary, s.Term
	// A committed entry outlives its leader, so the revision is comparable across terms.
	r.Progress = workload.Progress{History: s.Header.ClusterID, Position: s.Header.Revision, Consensus: true}
	if s.Learner {
		r.Role, r.Unfit = "learner", "is a learner"
	}
	r.describeAlarms()
	if s.Leader == "" || s.Leader == "0" {
		r.State, r.OutOfSync, r.Reason = "no leader", true, "has no leader"
	}
}

// Observe implements workload.Driver.
func (d *Driver) Observe(ctx context.Context, _ state.Name, pods []*corev1.Pod) (seen workload.Topology, _ error) {
	replies := parallel.Map(pods, func(pod *corev1.Pod, _ int) reply { return d.ask(ctx, pod) })
	if !slices.ContainsFunc(replies, func(r reply) bool { return !r.notServer }) {
		return seen, nil
	}
	replies = slices.DeleteFunc(replies, func(r reply) bool { return r.notServer && kube.PodReady(r.Pod) && !workload.IsPaused(r.Pod) })
	seen = workload.Topology{Source: "etcd", Product: "etcd", LagInEntries: true}
	answered := lo.Filter(replies, func(r reply, _ int) bool { return r.Role != "" })
	if len(answered) > 0 {
		// The leader knows best, and of two the one of the later term.
		best := lo.MaxBy(answered, func(a, b reply) bool { return a.Primary && (!b.Primary || a.Timeline > b.Timeline) })
		var list struct{ Members []listed }
		if err := best.access.call(ctx, best.Pod, podclient.Request{Path: "/v3/cluster/member/list", Body: noBody}, &list); err != nil {
			seen.Unchecked = fmt.Errorf("cannot list etcd's members from %s: %w", best.Name, err)
		} else {
			countVotes(&seen, best, replies, list.Members)
			findRemoved(&seen, best, replies, list.Members)
		}
		seen.RelayedBy = d.findRelay(ctx, replies)
		relate(best, replies)
		blameAlarm(replies)
		checkSize(ctx, &seen, answered, replies)
	}
	seen.Members = lo.Map(replies, func(r reply, _ int) workload.Member { return r.Member })
	return seen, ctx.Err()
}

func relate(leader reply, replies []reply) {
	for i := range replies {
		r := &replies[i]
		if !leader.Primary || !r.Replica {
			continue
		}
		r.Follows, r.Lag, r.LagKnown = leader.Name, max(0, leader.status.Committed-r.status.Applied), true
		switch {
		case r.status.Header.ClusterID != leader.status.Header.ClusterID:
			r.State, r.OutOfSync, r.Reason, r.LagKnown = "other cluster", true, "belongs to another etcd cluster", false
		case r.Lag > lagLimit && !r.OutOfSync:
			r.State, r.OutOfSync, r.CatchingUp, r.Reason = "catching up", true, true, fmt.Sprintf("is %d entries behind %s", r.Lag, leader.Name)
		}
	}
}

// countVotes goes by etcd's own list, since a member that has no pod still counts toward the quorum.
func countVotes(seen *workload.Topology, best reply, replies []reply, members []listed) {
	ours, _ := kube.SplitOrdinal(best.Name)
	var dead, elsewhere []listed
	for _, member := range members {
		r, found := lo.Find(replies, func(r reply) bool {
			return r.status.Header.MemberID == member.ID || r.Role == "" && r.Name == member.Name
		})
		stem, _ := kube.SplitOrdinal(member.Name)
		voter := state.Voter{Pod: cmp.Or(r.Name, member.Name), Up: found && r.Down == "" && !r.OutOfSync}
		switch {
		case found:
			voter.Node = r.Pod.Spec.NodeName
		case member.Name == "" || stem == ours:
			dead = append(dead, member)
		default:
			elsewhere, voter.Up = append(elsewhere, member), true
			seen.PrimaryElsewhere = seen.PrimaryElsewhere || member.ID == best.status.Leader
		}
		if !member.Learner {
			seen.Election.Voters = append(seen.Election.Voters, voter)
		}
	}
	seen.Election.Needed, seen.Election.ForWrites = len(seen.Election.Voters)/2+1, true
	if len(elsewhere) > 0 {
		seen.Unchecked = fmt.Errorf("its member %s runs outside this workload, and was not asked", elsewhere[0].Name)
	}
	if dead = lo.Filter(dead, func(m listed, _ int) bool { return !m.Learner }); len(dead) > 0 {
		seen.Conditions = append(seen.Conditions, workload.Condition{
			Severity: state.Warning, Check: "dead-voters",
			Evidence: fmt.Sprintf("etcd counts the vote of %s, which has no pod", cmp.Or(dead[0].Name, "a member that never started")),
			Fix:      workload.Advise("if it is gone for good, run %s", best.etcdctl("member", "remove", hexID(dead[0].ID)).Hint()),
		})
	}
}

// hexID writes a member's ID as etcdctl does.
func hexID(decimal string) string {
	id, _ := strconv.ParseUint(decimal, 10, 64)
	return strconv.FormatUint(id, 16)
}

// findRemoved goes by names, so only where each member has its pod's. A new pod may yet add itself.
func findRemoved(seen *workload.Topology, best reply, replies []reply, members []listed) {
	names := lo.Map(members, func(m listed, _ int) string { return m.Name })
	if !lo.Every(lo.Map(replies, func(r reply, _ int) string { return r.Name }), names) {
		return
	}
	for _, r := range replies {
		if r.Down != "" && !slices.Contains(names, r.Name) && r.Pod.DeletionTimestamp == nil && kube.PodRestarts(r.Pod) > 0 {
			seen.Conditions = append(seen.Conditions, workload.Condition{
				Severity: state.Problem, Check: "not-a-member", Evidence: r.Name + " is not in etcd's list of members, so no restart brings it back",
				Fix: workload.Advise("scale it away; or run %s, and start it with an empty data folder and the settings that this prints",
					best.etcdctl("member", "add", r.Name, "--peer-urls=URL").Hint()),
			})
		}
	}
}

func (r reply) etcdctl(args ...string) state.Command {
	command, flags := state.Kubectl("exec").With(r.Name, "-c", r.Container).In(r.Pod.Namespace), r.access.etcdctl
	if r.access.password != "" {
		// It asks for the password, which so stays off the command line.
		command, flags = command.With("-it"), append(slices.Clone(flags), state.ShellWord("--user="+r.access.user))
	}
	return command.Then(slices.Concat([]string{"etcdctl"}, flags, args)...)
}
