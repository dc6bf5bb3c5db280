package patroni

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/ballast-ops/ballast/controllers/driver/postgres"
	"github.com/ballast-ops/ballast/controllers/workload"
)

// status is the reply to GET /patroni.
type status struct {
	State    string `json:"state"`
	Role     string `json:"role"`
	Timeline int64  `json:"timeline"`
	XLog     struct {
		Location int64 `json:"location"`
		Received int64 `json:"received_location"`
		Replayed int64 `json:"replayed_location"`
		Paused   bool  `json:"paused"`
	} `json:"xlog"`
	Replication []struct {
		Name      string `json:"application_name"`
		Address   string `json:"client_addr"`
		State     string `json:"state"`
		SyncState string `json:"sync_state"`
	} `json:"replication"`
	ReplicationState string `json:"replication_state"`
	Patroni          struct {
		Name    string `json:"name"`
		Version string `json:"version"`
	} `json:"patroni"`
	Tags struct {
		// Patroni takes any value here, and goes by its truth.
		NoFailover       any  `json:"nofailover"`
		FailoverPriority *int `json:"failover_priority"`
	} `json:"tags"`
	Pause          bool `json:"pause"`
	PendingRestart bool `json:"pending_restart"`
	Unlocked       bool `json:"cluster_unlocked"`
	Failsafe       bool `json:"failsafe_mode_is_active"`
}

// annotation is what a member writes on its pod, where Kubernetes is Patroni's store.
type annotation struct {
	status
	ConnURL  string `json:"conn_url"`
	APIURL   string `json:"api_url"`
	Location int64  `json:"xlog_location"`
	Version  string `json:"version"`
}

func annotationOf(pod *corev1.Pod) (a annotation, found bool) {
	text := pod.Annotations["status"]
	return a, strings.Contains(text, `"conn_url"`) && json.Unmarshal([]byte(text), &a) == nil
}

// asStatus lacks the primary's list of replicas, and is up to one loop old.
func (a annotation) asStatus() status {
	s := a.status
	s.XLog.Location, s.XLog.Replayed, s.Patroni.Version = a.Location, a.Location, a.Version
	return s
}

// config is the reply to GET /config.
type config struct {
	Pause      bool   `json:"pause"`
	MaximumLag *int64 `json:"maximum_lag_on_failover"`
	// SynchronousMode is a truth value, or "quorum".
	SynchronousMode any `json:"synchronous_mode"`
	Strict          any `json:"synchronous_mode_strict"`
}

const defaultMaximumLag = 1 << 20

func isOn(value any) bool {
	return value != nil && !slices.Contains([]string{"", "0", "false", "off", "no"}, strings.ToLower(fmt.Sprint(value)))
}

// saysWhetherItStreams is true from 3.0.4, where a missing replication_state means that it does not.
func (s status) saysWhetherItStreams() bool {
	running, err := version.ParseGeneric(s.Patroni.Version)
	return err == nil && running.AtLeast(version.MajorMinor(3, 0).WithPatch(4))
}

// describe fills in an instance from a member's own word.
func (s status) describe(instance *postgres.Instance) {
	instance.Role, instance.State, instance.Alias, instance.Timeline = s.Role, s.State, s.Patroni.Name, s.Timeline
	instance.Primary = s.Role == "master" || s.Role == "primary" || s.Role == "standby_leader"
	instance.Replica = !instance.Primary && s.Role != ""
	instance.Progress = workload.Progress{History: fmt.Sprint(s.Timeline), Position: max(s.XLog.Location, s.XLog.Received, s.XLog.Replayed)}
	instance.Replayed, instance.Paused = s.XLog.Replayed, s.XLog.Paused
	if s.saysWhetherItStreams() {
		instance.Receiving = new(s.ReplicationState == "streaming")
	}
	for _, sender := range s.Replication {
		instance.Senders = append(instance.Senders, postgres.Sender{Name: sender.Name, IP: sender.Address, State: sender.State, SyncState: sender.SyncState})
	}
	if priority := s.Tags.FailoverPriority; isOn(s.Tags.NoFailover) || s.Tags.NoFailover == nil && priority != nil && *priority < 1 {
		instance.Unfit = "is tagged nofailover"
	}
	if s.State != "running" {
		instance.Down, instance.Reason = workload.NoAnswer, "Patroni says that PostgreSQL is "+s.State
		instance.CatchingUp = slices.Contains([]string{"starting", "restarting", "creating replica", "initializing new cluster"}, s.State)
		instance.Stopping = s.State == "stopping" || s.State == "stopped"
	}
}
