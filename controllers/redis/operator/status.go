package operator

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/state"
)

// The phases. Deleting means that shards are being removed.
const (
	phaseCreating = "Creating"
	phaseAdding   = "Adding"
	phaseDeleting = "Deleting"
	phaseUpdating = "Updating"
	phaseRunning  = "Running"
	phaseFailed   = "Failed"

	conditionReady = "Ready"
	reasonHealing  = "Healing"
	// waitingPrefix begins the message of a reconciler that can only wait.
	waitingPrefix = "waiting: "
	// conditionRefused is the original CRD's name for a spec that is not carried out.
	conditionRefused = "OutofScope"
)

type status struct {
	Phase string `json:"phase,omitempty"`
	// PodSize is the size at which all pods last answered, and ClusterSize that at which the work was last finished.
	PodSize     int32        `json:"podSize,omitempty"`
	ClusterSize int32        `json:"clusterSize,omitempty"`
	Conditions  []condition  `json:"conditions,omitempty"`
	Nodes       []nodeStatus `json:"redisNodes,omitempty"`
}

type condition struct {
	Type               string `json:"type"`
	Status             string `json:"status"`
	Reason             string `json:"reason,omitempty"`
	Message            string `json:"message,omitempty"`
	LastUpdateTime     string `json:"lastUpdateTime,omitempty"`
	LastTransitionTime string `json:"lastTransitionTime,omitempty"`
}

type nodeStatus struct {
	Name           string            `json:"name,omitempty"`
	Namespace      string            `json:"namespace,omitempty"`
	ID             string            `json:"id,omitempty"`
	IP             string            `json:"ip,omitempty"`
	Port           string            `json:"port,omitempty"`
	Role           string            `json:"role,omitempty"`
	LinkState      string            `json:"linkState,omitempty"`
	MasterReferent string            `json:"masterReferent,omitempty"`
	Slots          string            `json:"slots,omitempty"`
	SlotNum        int64             `json:"slotNum,omitempty"`
	PingSent       int64             `json:"pingSent,omitempty"`
	PongRecv       int64             `json:"pongRecv,omitempty"`
	ConfigEpoch    int64             `json:"configEpoch,omitempty"`
	FailStatus     []string          `json:"failStatus,omitempty"`
	Migrating      map[string]string `json:"migratingSlots,omitempty"`
	Importing      map[string]string `json:"importingSlots,omitempty"`
}

func (s status) condition(kind string) condition {
	if i := slices.IndexFunc(s.Conditions, func(c condition) bool { return c.Type == kind }); i >= 0 {
		return s.Conditions[i]
	}
	return condition{}
}

// statusOf describes a next action, keeping the times of conditions that have not changed.
func statusOf(r *redisResource, v nextAction, now time.Time) status {
	next := status{Phase: v.phase, PodSize: r.Status.PodSize, ClusterSize: r.Status.ClusterSize, Nodes: r.Status.Nodes}
	if v.cluster != nil {
		next.Nodes = nodeStatuses(r.Namespace, v.cluster)
		if !v.refused && len(v.cluster.Unreachable) == 0 && len(v.cluster.Servers()) == int(r.size())*len(r.roles()) {
			next.PodSize = r.size()
		}
	}
	if v.shaped {
		next.ClusterSize = r.size()
	}
	reason := v.phase
	if v.refused {
		reason = "InvalidSpec"
	} else if v.phase == phaseRunning && !v.done() {
		reason = reasonHealing
	}
	for _, c := range []struct {
		kind  string
		holds bool
	}{
		{conditionReady, v.done()}, {phaseCreating, v.phase == phaseCreating}, {phaseUpdating, v.phase == phaseUpdating || v.phase == phaseAdding},
		{phaseDeleting, v.phase == phaseDeleting}, {conditionRefused, v.refused},
	} {
		old, stamp := r.Status.condition(c.kind), now.UTC().Format(time.RFC3339)
		fresh := condition{Type: c.kind, Status: "False", LastUpdateTime: old.LastUpdateTime, LastTransitionTime: old.LastTransitionTime}
		if c.holds {
			fresh.Status = "True"
		}
		if c.holds || c.kind == conditionReady {
			fresh.Reason, fresh.Message = reason, state.Sanitize(v.text)
		}
		if fresh != old {
			fresh.LastUpdateTime = stamp
		}
		if fresh.Status != old.Status {
			fresh.LastTransitionTime = stamp
		}
		next.Conditions = append(next.Conditions, fresh)
	}
	if lost := r.Status.condition(conditionLost); lost.Type != "" {
		next.Conditions = append(next.Conditions, lost)
	}
	return next
}

func nodeStatuses(namespace string, cluster *topology.Cluster) []nodeStatus {
	var nodes []nodeStatus
	markers := func(open map[int]string) map[string]string {
		named := map[string]string{}
		for slot, peer := range open {
			named[strconv.Itoa(slot)] = peer
		}
		return named
	}
	add := func(name, address string, line topology.Node, master, linked bool) {
		node := nodeStatus{
			Name: name, Namespace: namespace, ID: line.ID, Role: roleSlave, LinkState: "disconnected", MasterReferent: line.MasterID,
			Slots: line.Slots.String(), SlotNum: int64(line.Slots.Count()), PingSent: line.PingSent, PongRecv: line.PongRecv, ConfigEpoch: line.Epoch,
			Migrating: markers(line.Migrating), Importing: markers(line.Importing),
		}
		node.IP, node.Port, _ = net.SplitHostPort(address)
		if master {
			node.Role = roleMaster
		}
		if linked {
			node.LinkState = "connected"
		}
		for _, flag := range []string{"fail?", "fail", "noaddr"} {
			if line.Has(flag) {
				node.FailStatus = append(node.FailStatus, flag)
			}
		}
		nodes = append(nodes, node)
	}
	for _, m := range slices.Concat(cluster.Members, cluster.Unjoined) {
		add(m.Name, m.Address, m.Node, m.IsMaster(), true)
	}
	for _, line := range cluster.Missing() {
		add("", line.Address(), line, line.MasterID == "", false)
	}
	return nodes
}

// same ignores the ping times, which would otherwise cost a write at every reconcile.
func (s status) same(other status) bool {
	for _, each := range []*status{&s, &other} {
		each.Nodes = slices.Clone(each.Nodes)
		for i := range each.Nodes {
			each.Nodes[i].PingSent, each.Nodes[i].PongRecv = 0, 0
		}
	}
	return equality.Semantic.DeepEqual(s, other)
}

// conditionLost stays true for good, as the keys do not come back.
const conditionLost = "DataLost"

// Loss returns what a cached resource has lost, unless someone has acknowledged that.
func Loss(object *unstructured.Unstructured) state.RedisLoss {
	r, _ := decode(object)
	return r.loss()
}

func (r *redisResource) loss() state.RedisLoss {
	c := r.Status.condition(conditionLost)
	if c.Status != "True" || r.Annotations[state.RedisLossAnnotation] == c.LastUpdateTime {
		return state.RedisLoss{}
	}
	return state.RedisLoss{Time: state.Sanitize(c.LastUpdateTime), Message: state.Sanitize(c.Message)}
}

// RecordLoss puts it into a resource's status, and into an Event, that slots are about to be served without their keys.
func (o *Operator) RecordLoss(ctx context.Context, name state.Name, slots topology.Slots) error {
	object, err := o.Get(ctx, name)
	if object == nil {
		return err
	}
	r, _ := decode(object)
	now, earlier := time.Now().UTC().Format(time.RFC3339), r.loss().Message
	what := fmt.Sprintf("the keys of %s were lost with their shard", slots.Brief())
	if strings.HasPrefix(earlier, what) { // The step is being tried again.
		return nil
	}
	lost := condition{Type: conditionLost, Status: "True", Reason: "ShardLost", Message: what + " at " + now, LastUpdateTime: now, LastTransitionTime: now}
	if earlier != "" {
		lost.Message = state.Shorten(lost.Message+"; "+earlier, 1000)
	}
	next := r.Status
	next.Conditions = append(slices.DeleteFunc(slices.Clone(next.Conditions), func(c condition) bool { return c.Type == conditionLost }), lost)
	if err := o.patchStatus(ctx, r, next); err != nil {
		return err
	}
	o.Log.Warn("redis data lost", "namespace", name.Namespace, "object", name.Name, "detail", what)
	about := corev1.ObjectReference{APIVersion: APIVersion, Kind: "Redis", Namespace: name.Namespace, Name: name.Name, UID: r.UID}
	o.Client.CreateEvent(ctx, about, corev1.EventTypeWarning, lost.Reason, what+", and those slots are served empty")
	return nil
}
