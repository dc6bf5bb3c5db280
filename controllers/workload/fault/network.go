package fault

import (
	"context"
	"fmt"
	"hash/crc32"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/internal/worker"
)

// Peer is the far end of some traffic. Port 0 means any.
type Peer struct {
	Prefix netip.Prefix `json:"prefix"`
	Port   uint16       `json:"port,omitempty"`
}

// Drop discards packets with nftables. Loopback is spared.
type Drop struct {
	Injector
	Outbound, Inbound bool
	// Peers is empty for all traffic, and Device for all devices.
	Peers   []Peer
	Device  string
	Percent float64
}

func refuseHostNetwork(pod *corev1.Pod) error {
	if pod.Spec.HostNetwork {
		return worker.Terminalf("pod %s uses the host's network, so a network fault would hit its whole node", pod.Name)
	}
	return nil
}

// Apply implements Fault.
func (d Drop) Apply(ctx context.Context, injection Injection) error {
	return d.hold(ctx, injection, func(pod *corev1.Pod) (job, error) {
		return job{
			setUp:     `printf '%s\n' "$RULES" | nft -f -`,
			tearDown:  `! nft list table inet "$ID" >/dev/null 2>&1 || nft delete table inet "$ID"`,
			variables: map[string]string{"RULES": d.ruleset(injection.id(), secondsLeft(injection))},
			security:  rootWith("NET_ADMIN"),
			note:      Helper{InKernel: true},
		}, refuseHostNetwork(pod)
	})
}

// ruleset gives each fault a table of its own. Every rule depends on a set whose elements time
// out, so the kernel ends the fault even if its container is killed.
func (d Drop) ruleset(table string, seconds int) string {
	var rules strings.Builder
	fmt.Fprintf(&rules, "table inet %s {\n set alive { type nf_proto; flags timeout; elements = { ipv4 timeout %[2]ds, ipv6 timeout %[2]ds }; }\n", table, seconds)
	chain := func(hook, device, address, port string) {
		fmt.Fprintf(&rules, " chain %s {\n  type filter hook %[1]s priority -10;\n", hook)
		where, verdict := device+` != "lo"`, "drop"
		if d.Device != "" {
			where = fmt.Sprintf("%s %q", device, d.Device)
		}
		if d.Percent < 100 {
			verdict = fmt.Sprintf("numgen random mod 1000000 < %d drop", int(d.Percent*10000))
		}
		for _, match := range peerMatches(d.Peers, address, port) {
			fmt.Fprintf(&rules, "  meta nfproto @alive %s %s%s\n", where, match, verdict)
		}
		rules.WriteString(" }\n")
	}
	if d.Outbound {
		chain("output", "oifname", "daddr", "dport")
	}
	if d.Inbound {
		chain("input", "iifname", "saddr", "sport")
	}
	return rules.String() + "}"
}

func peerMatches(peers []Peer, address, port string) []string {
	if len(peers) == 0 {
		return []string{""}
	}
	var matches []string
	for _, peer := range peers {
		family := "ip"
		if peer.Prefix.Addr().Is6() {
			family = "ip6"
		}
		match := fmt.Sprintf("%s %s %s ", family, address, peer.Prefix)
		if peer.Port != 0 {
			match += fmt.Sprintf("meta l4proto { tcp, udp } th %s %d ", port, peer.Port)
		}
		matches = append(matches, match)
	}
	// A repeated rule would draw its loss twice.
	return slices.Compact(slices.Sorted(slices.Values(matches)))
}

// Shape puts outbound traffic through a tc queueing discipline.
type Shape struct {
	Injector
	Peers  []Peer
	Device string
	// Qdisc is the discipline with its parameters, such as tbf rate 1mbit.
	Qdisc []string
}

// Faults share one htb root and each has a class under it, so that they end independently. The
// last one out removes the root.
const (
	shapeSetUp = `await 25 mkdir /dev/shm/ballast-tc 2>/dev/null
  shape() {
    tc qdisc show dev "$DEVICE" | grep -q 'htb ba11:' || tc qdisc add dev "$DEVICE" root handle ba11: htb || return
    tc class add dev "$DEVICE" parent ba11: classid "ba11:$CLASS" htb rate 100gbit quantum 60000 burst 10mb cburst 10mb || return
    if ! said=$(tc qdisc add dev "$DEVICE" parent "ba11:$CLASS" "$@" 2>&1); then
      case $said in *unknown* | *"No such file"*) said="the kernel of this node has no $1 (module sch_$1)" ;; esac
      echo "$said"
      return 1
    fi
    printf '%s\n' "$FILTERS" | tc -batch -
  }
  shape "$@"; code=$?
  rmdir /dev/shm/ballast-tc
  return $code`
	shapeTearDown = `await 25 mkdir /dev/shm/ballast-tc 2>/dev/null
  tc filter del dev "$DEVICE" parent ba11: prio "$PRIORITY" 2>/dev/null
  tc class del dev "$DEVICE" classid "ba11:$CLASS" 2>/dev/null
  tc class show dev "$DEVICE" | grep -q 'htb ba11:' || tc qdisc del dev "$DEVICE" root handle ba11: 2>/dev/null
  rmdir /dev/shm/ballast-tc
  ! tc class show dev "$DEVICE" | grep -q "htb ba11:$CLASS "`
)

// Apply implements Fault.
func (s Shape) Apply(ctx context.Context, injection Injection) error {
	priority := crc32.ChecksumIEEE([]byte(injection.id()))%0xfff0 + 1
	peers := s.Peers
	if len(peers) == 0 {
		peers = []Peer{{Prefix: netip.MustParsePrefix("0.0.0.0/0")}}
	}
	var filters []string
	note := Helper{Device: s.Device}
	for _, peer := range peers {
		if !peer.Prefix.Addr().Is4() {
			return worker.Terminalf("traffic to %s cannot be shaped: only IPv4 is supported", peer.Prefix)
		}
		match := "match ip dst " + peer.Prefix.String()
		if peer.Port != 0 {
			match += fmt.Sprintf(" match ip dport %d 0xffff", peer.Port)
		}
		filters = append(filters, fmt.Sprintf("filter add dev %s parent ba11: prio %d protocol ip u32 %s flowid ba11:%[2]x", s.Device, priority, match))
		note.Shapes = append(note.Shapes, peer.Prefix)
	}
	return s.hold(ctx, injection, func(pod *corev1.Pod) (job, error) {
		// A packet goes through one class only, so a second fault on the same traffic would do nothing.
		for _, other := range HelpersOf(pod) {
			if other.Owner.UID != injection.Owner.UID && other.Device == s.Device && slices.ContainsFunc(other.Shapes, func(p netip.Prefix) bool { return slices.ContainsFunc(note.Shapes, p.Overlaps) }) {
				return job{}, worker.Terminalf("%s already shapes that traffic of pod %s; recover it first", other.Owner, pod.Name)
			}
		}
		return job{
			setUp: shapeSetUp, tearDown: shapeTearDown, arguments: s.Qdisc, security: rootWith("NET_ADMIN"), note: note,
			variables: map[string]string{
				"DEVICE": s.Device, "CLASS": fmt.Sprintf("%x", priority), "PRIORITY": fmt.Sprint(priority), "FILTERS": strings.Join(filters, "\n"),
			},
		}, refuseHostNetwork(pod)
	})
}

// Untouched is the far end of a one-way fault: it has a record, and nothing to inject.
type Untouched struct{ Injector }

// Apply implements Fault.
func (Untouched) Apply(context.Context, Injection) error { return nil }
