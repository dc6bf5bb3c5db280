package etcd

import (
	"context"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
)

// quorumReadMargin is what a read through the leader may take beyond three plain requests. With no
// leader, it would last until the election and so hide the outage.
const quorumReadMargin = 250 * time.Millisecond

// Relays implements workload.Relayer. A leader that is stopping closes its client port first, and
// can lead on until it is killed. Only it can answer a linearizable read, with a quorum.
func (d *Driver) Relays(ctx context.Context, pod *corev1.Pod, term int64) bool {
	access, err := d.access.Get(ctx, pod)
	if err != nil || !access.isServer {
		return false
	}
	var read struct {
		Header struct {
			Term int64 `json:"raft_term,string"`
		} `json:"header"`
	}
	request := podclient.Request{Path: "/v3/kv/range", Body: map[string]any{"key": []byte("health"), "count_only": true}}
	return access.call(ctx, pod, request, &read) == nil && read.Header.Term == term
}

// findRelay names a follower that takes writes for a leader which is down to its own clients.
func (d *Driver) findRelay(ctx context.Context, replies []reply) string {
	follower, found := lo.Find(replies, func(r reply) bool { return r.Replica && !r.OutOfSync && r.Unfit == "" && len(r.status.Errors) == 0 })
	if !found || slices.ContainsFunc(replies, func(r reply) bool { return r.Primary }) || !slices.ContainsFunc(replies, func(r reply) bool { return r.Down != "" }) {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, 3*follower.took+quorumReadMargin)
	defer cancel()
	return lo.Ternary(d.Relays(ctx, follower.Pod, follower.Timeline), follower.Name, "")
}
