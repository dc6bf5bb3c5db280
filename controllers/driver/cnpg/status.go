package cnpg

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/driver/postgres"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/state"
)

// status is the reply to GET /pg/status.
type status struct {
	IsPrimary      bool   `json:"isPrimary"`
	SystemID       string `json:"systemID"`
	CurrentLSN     string `json:"currentLsn"`
	ReceivedLSN    string `json:"receivedLsn"`
	ReplayLSN      string `json:"replayLsn"`
	Timeline       int64  `json:"timeLineID"`
	Receiving      bool   `json:"isWalReceiverActive"`
	ReplayPaused   bool   `json:"replayPaused"`
	PendingRestart bool   `json:"pendingRestart"`
	Rewinding      bool   `json:"isPgRewindRunning"`
	MaskedError    string `json:"mightBeUnavailableMaskedError"`
	Archiving      bool   `json:"isArchivingWAL"`
	ReadyWALFiles  int    `json:"readyWalFiles"`
	LastFailedWAL  string `json:"lastFailedWAL"`
	Replication    []struct {
		Name      string `json:"applicationName"`
		State     string `json:"state"`
		SyncState string `json:"syncState"`
	} `json:"replicationInfo"`
	Slots []struct {
		Name       string `json:"slotName"`
		Active     bool   `json:"active"`
		RestartLSN string `json:"restartLsn"`
	} `json:"replicationSlotsInfo"`
}

// bytesOf reads a position such as 0/6000060. It is zero for none.
func bytesOf(lsn string) int64 {
	var high, low int64
	_, _ = fmt.Sscanf(lsn, "%X/%X", &high, &low)
	return high<<32 | low
}

// describe fills in an instance from its own word.
func (s status) describe(instance *postgres.Instance) {
	instance.Role, instance.State = lo.Ternary(s.IsPrimary, "primary", "replica"), "running"
	instance.Primary, instance.Replica, instance.ListsSenders = s.IsPrimary, !s.IsPrimary, s.IsPrimary
	instance.Replayed, instance.Paused, instance.Receiving = bytesOf(s.ReplayLSN), s.ReplayPaused, &s.Receiving
	instance.Progress = workload.Progress{History: fmt.Sprint(s.Timeline), Position: max(bytesOf(s.CurrentLSN), bytesOf(s.ReceivedLSN), instance.Replayed)}
	// A replica gives the timeline of its last restart point, which may be long past.
	if s.IsPrimary {
		instance.Timeline = s.Timeline
	}
	for _, sender := range s.Replication {
		instance.Senders = append(instance.Senders, postgres.Sender{Name: sender.Name, State: sender.State, SyncState: sender.SyncState})
	}
	switch {
	case s.Rewinding:
		instance.Down, instance.State, instance.Reason, instance.CatchingUp = workload.NoAnswer, "rewinding", "pg_rewind is running", true
	case s.MaskedError != "":
		describeFailure(instance, s.MaskedError)
	}
}

// describeFailure reads why the instance manager cannot reach its own PostgreSQL.
func describeFailure(instance *postgres.Instance, text string) {
	instance.Down, instance.State, instance.Reason = workload.NoAnswer, "stopped", "PostgreSQL does not take connections"
	switch {
	case strings.Contains(text, "is shutting down"):
		instance.State, instance.Reason, instance.Stopping = "stopping", "PostgreSQL is shutting down, and refuses new connections", true
	case strings.Contains(text, "is starting up"), strings.Contains(text, "not yet accepting"):
		instance.State, instance.Reason, instance.CatchingUp = "starting", "PostgreSQL is starting", true
	case strings.Contains(text, "too many clients"):
		instance.State, instance.Reason = "full", "PostgreSQL has too many clients, and refuses new connections"
	}
}

// archiveFails needs all three signs, since each alone is also seen on a healthy primary.
func (s status) archiveFails() bool {
	return s.IsPrimary && !s.Archiving && s.LastFailedWAL != "" && s.ReadyWALFiles > 0
}

// inactiveSlots words the slots that hold WAL for nobody. A member's own slot goes with that member's finding.
func (s status) inactiveSlots(members []workload.Member) (names, words []string) {
	for _, slot := range s.Slots {
		ownedBy := func(m workload.Member) bool {
			return strings.HasSuffix(slot.Name, strings.ReplaceAll(m.Name, "-", "_"))
		}
		if !slot.Active && !slices.ContainsFunc(members, ownedBy) {
			held := max(0, bytesOf(s.CurrentLSN)-cmp.Or(bytesOf(slot.RestartLSN), bytesOf(s.CurrentLSN)))
			names, words = append(names, slot.Name), append(words, fmt.Sprintf("%s holds %s", slot.Name, state.MemorySize(held)))
		}
	}
	return names, words
}
