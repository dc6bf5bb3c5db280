package roles

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	versionAnnotation   = "apps.kubeblocks.io/last-role-snapshot-version"
	authorityAnnotation = "apps.kubeblocks.io/last-role-authoritative-version"
	// reportsAnnotation holds what those two cannot, so that order and restarts make no difference.
	reportsAnnotation = "ballast.ops/role-reports"
	reportsVersion    = 1
)

// clock is what orders a report. Numbers on different clocks are never compared.
type clock string

const (
	byTime      clock = ""
	byTerm      clock = "term"
	byAuthority clock = "authority"
)

// versionedRole is a role with its place in time.
type versionedRole struct {
	Role   string `json:"role"`
	Clock  clock  `json:"clock,omitempty"`
	Number uint64 `json:"number,omitempty"`
	// At is in Unix microseconds, and zero when unknown.
	At int64 `json:"at,omitempty"`
	// Seq is the Event's resourceVersion: the order of two Events within one second.
	Seq uint64 `json:"seq,omitempty"`
}

func (s versionedRole) compareTime(other versionedRole) int {
	return cmp.Or(cmp.Compare(s.At, other.At), cmp.Compare(s.Seq, other.Seq))
}

func (s versionedRole) known() bool { return s.At != 0 || s.Clock != byTime }

// parseVersion reads a term, or a time in either of KubeBlocks' encodings.
func parseVersion(text string) (versionedRole, bool) {
	const leastMicros = 1e15 // the year 2001; no term comes near it
	if number, err := strconv.ParseUint(text, 10, 63); err == nil {
		if number >= leastMicros {
			return versionedRole{At: int64(number)}, true
		}
		return versionedRole{Clock: byTerm, Number: number}, true
	}
	instant, err := time.Parse(time.RFC3339Nano, strings.ToUpper(text))
	return versionedRole{At: instant.UnixMicro()}, err == nil
}

// history keeps the newest stamp on each clock. Adding is commutative and can be repeated.
type history []versionedRole

func (h history) add(s versionedRole) history {
	at := slices.IndexFunc(h, func(other versionedRole) bool { return other.Clock == s.Clock })
	h = slices.Clone(h)
	if at < 0 {
		h = append(h, s)
		slices.SortFunc(h, func(a, b versionedRole) int { return cmp.Compare(a.Clock, b.Clock) })
	} else if cmp.Or(cmp.Compare(s.Number, h[at].Number), s.compareTime(h[at]), cmp.Compare(s.Role, h[at].Role)) > 0 {
		h[at] = s
	}
	return h
}

func (h history) on(wanted clock) (versionedRole, bool) {
	return lo.Find(h, func(s versionedRole) bool { return s.Clock == wanted })
}

// latest prefers an authoritative version. Between a term and a time, the later Event decides.
func (h history) latest() versionedRole {
	if authority, ok := h.on(byAuthority); ok {
		return authority
	}
	timed, hasTime := h.on(byTime)
	if term, ok := h.on(byTerm); ok && (!hasTime || term.compareTime(timed) >= 0) {
		return term
	}
	return timed
}

// reportState is all that decides a pod's role.
type reportState struct {
	Version int     `json:"version"`
	Reports history `json:"reports"`
	// Claims are the pod's best claims to exclusive roles, even if it has since withdrawn them.
	Claims map[string]history `json:"claims,omitempty"`
	// Competitor took an exclusive role from this pod. It counts once that pod is gone.
	Competitor *competitor `json:"rival,omitempty"`
	// Wrote is what ballast left in KubeBlocks' two annotations; anything else there is news.
	Wrote [2]string `json:"wrote"`
}

type competitor struct {
	UID   types.UID     `json:"uid"`
	Claim versionedRole `json:"claim"`
}

func (m *reportState) add(s versionedRole, exclusive func(role string) bool) {
	m.Reports = m.Reports.add(s)
	if exclusive(s.Role) {
		if m.Claims == nil {
			m.Claims = map[string]history{}
		}
		m.Claims[s.Role] = m.Claims[s.Role].add(s)
	}
}

// loadReports starts from a pod's annotations and label, since Events expire.
func loadReports(pod *corev1.Pod, exclusive func(role string) bool) reportState {
	var m reportState
	if text := pod.Annotations[reportsAnnotation]; text != "" && json.Unmarshal([]byte(text), &m) != nil {
		m = reportState{}
	}
	label := strings.ToLower(pod.Labels[roleLabel])
	if text := pod.Annotations[versionAnnotation]; text != m.Wrote[0] {
		if s, ok := parseVersion(text); ok {
			s.Role, s.Seq = label, ^uint64(0) // an Event of the same instant is the one that was stored
			m.add(s, exclusive)
		}
	}
	if text := pod.Annotations[authorityAnnotation]; text != m.Wrote[1] {
		if number, err := strconv.ParseUint(text, 10, 64); err == nil {
			m.add(versionedRole{Role: label, Clock: byAuthority, Number: number}, exclusive)
		}
	}
	if len(m.Reports) == 0 && label != "" {
		m.add(versionedRole{Role: label}, exclusive)
	}
	return m
}
