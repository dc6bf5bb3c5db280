package spec

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Network is the spec of a NetworkChaos.
type Network struct {
	Common
	Action          string   `json:"action"`
	Direction       string   `json:"direction,omitempty"`
	Target          *Choice  `json:"target,omitempty"`
	ExternalTargets []string `json:"externalTargets,omitempty"`
	Device          string   `json:"device,omitempty"`
	TargetDevice    string   `json:"targetDevice,omitempty"`

	Delay *struct {
		Latency     string `json:"latency"`
		Jitter      string `json:"jitter,omitempty"`
		Correlation string `json:"correlation,omitempty"`
		Reorder     *struct {
			Reorder     string `json:"reorder"`
			Gap         uint32 `json:"gap"`
			Correlation string `json:"correlation,omitempty"`
		} `json:"reorder,omitempty"`
	} `json:"delay,omitempty"`
	Loss *struct {
		Loss        string `json:"loss"`
		Correlation string `json:"correlation,omitempty"`
	} `json:"loss,omitempty"`
	Duplicate *struct {
		Duplicate   string `json:"duplicate"`
		Correlation string `json:"correlation,omitempty"`
	} `json:"duplicate,omitempty"`
	Corrupt *struct {
		Corrupt     string `json:"corrupt"`
		Correlation string `json:"correlation,omitempty"`
	} `json:"corrupt,omitempty"`
	Rate *struct {
		Rate string `json:"rate"`
	} `json:"rate,omitempty"`
	Bandwidth *struct {
		Rate     string `json:"rate"`
		Limit    uint32 `json:"limit"`
		Buffer   uint32 `json:"buffer"`
		Peakrate uint64 `json:"peakrate,omitempty"`
		Minburst uint32 `json:"minburst,omitempty"`
	} `json:"bandwidth,omitempty"`
}

var (
	tcTime     = regexp.MustCompile(`^(\d+(?:\.\d+)?)(ns|us|ms|s|m|h)$`)
	tcRate     = regexp.MustCompile(`(?i)^[1-9]\d*([kmgt]?(bit|bps))$`)
	deviceName = regexp.MustCompile(`^\w[\w.-]{0,14}$`)
)

func (n *Network) check(namespace string) error {
	n.Direction = cmp.Or(n.Direction, "to")
	if err := cmp.Or(
		oneOf("action", n.Action, Partition, "loss", "bandwidth", "delay", "duplicate", "corrupt", "netem"),
		oneOf("direction", n.Direction, "to", "from", "both"),
	); err != nil {
		return err
	}
	if n.Target != nil {
		if err := under("target", n.Target.check(namespace)); err != nil {
			return err
		}
	}
	if n.Action != Partition && n.Direction != "to" && (n.Target == nil || len(n.ExternalTargets) > 0) {
		return invalid("direction", "%s shapes only outbound traffic, so %q needs a target and no externalTargets", n.Action, n.Direction)
	}
	for path, device := range map[string]string{"device": n.Device, "targetDevice": n.TargetDevice} {
		if device != "" && !deviceName.MatchString(device) {
			return invalid(path, "%q is not a network device's name", device)
		}
	}
	for i, target := range n.ExternalTargets {
		if _, err := ParseExternal(target); err != nil {
			return invalid(fmt.Sprintf("externalTargets[%d]", i), "%v", err)
		}
	}
	if err := n.checkBlocks(); err != nil {
		return err
	}
	_, err := n.Qdisc()
	return err
}

// checkBlocks wants the block that the action reads, and no block that it would ignore.
func (n *Network) checkBlocks() error {
	given := lo.Keys(lo.PickByValues(map[string]bool{
		"delay": n.Delay != nil, "loss": n.Loss != nil, "duplicate": n.Duplicate != nil, "corrupt": n.Corrupt != nil,
		"rate": n.Rate != nil, "bandwidth": n.Bandwidth != nil,
	}, []bool{true}))
	slices.Sort(given)
	for _, name := range given {
		// Chaos Mesh merges every netem block, whichever of them names the action.
		if name != n.Action && (n.Action == Partition || n.Action == "bandwidth" || name == "bandwidth") {
			return invalid(name, "action %s would ignore it; remove it", n.Action)
		}
	}
	if len(given) == 0 && n.Action == "netem" {
		return invalid("action", "netem needs at least one of delay, loss, duplicate, corrupt and rate")
	} else if !slices.Contains(given, n.Action) && n.Action != Partition && n.Action != "netem" {
		return invalid(n.Action, "action %s needs this block", n.Action)
	}
	return nil
}

// DropPercent is the share of packets that nftables is to drop; false where tc does the work.
// Only netem can correlate losses.
func (n *Network) DropPercent() (float64, bool) {
	if n.Action == Partition {
		return 100, true
	}
	if n.Action != "loss" || n.Delay != nil || n.Duplicate != nil || n.Corrupt != nil || n.Rate != nil {
		return 0, false
	}
	loss, _ := percent("", n.Loss.Loss)
	correlation, _ := percent("", n.Loss.Correlation)
	return loss, correlation == 0
}

// qdisc gathers tc's arguments, and the first error in them.
type qdisc struct {
	words []string
	err   error
}

func (q *qdisc) add(err error, words ...string) {
	q.words, q.err = append(q.words, words...), cmp.Or(q.err, err)
}

func (q *qdisc) percent(path, text string) {
	value, err := percent(path, text)
	q.add(err, strconv.FormatFloat(value, 'f', -1, 64)+"%")
}

func (q *qdisc) chance(block, text, correlation string) {
	name := block[strings.LastIndexByte(block, '.')+1:]
	q.add(nil, name)
	q.percent(block+"."+name, text)
	q.percent(block+".correlation", cmp.Or(correlation, "0"))
}

func (q *qdisc) time(path, text string) {
	parts := tcTime.FindStringSubmatch(text)
	if parts == nil {
		q.add(invalid(path, "%q is not a time: write one number and one of ns, us, ms, s, m, h", text))
		return
	}
	number, _ := strconv.ParseFloat(parts[1], 64)
	micros := map[string]float64{"ns": 1e-3, "us": 1, "ms": 1e3, "s": 1e6, "m": 60e6, "h": 3600e6}
	q.add(nil, fmt.Sprintf("%.0fus", number*micros[parts[2]]))
}

func (q *qdisc) rate(path, text string) {
	if !tcRate.MatchString(text) {
		q.add(invalid(path, "%q is not a rate: write a whole number and a unit such as kbit, mbit or mbps (bytes)", text))
	}
	q.add(nil, "rate", strings.ToLower(text))
}

// Qdisc gives the queueing discipline, as arguments for tc.
func (n *Network) Qdisc() ([]string, error) {
	if b := n.Bandwidth; b != nil {
		q := qdisc{words: []string{"tbf"}}
		q.rate("bandwidth.rate", b.Rate)
		if b.Limit < 1 || b.Buffer < 1 {
			q.add(invalid("bandwidth", "limit and buffer are required, in bytes, and at least 1"))
		}
		q.add(nil, "burst", fmt.Sprint(b.Buffer), "limit", fmt.Sprint(b.Limit))
		if b.Peakrate > 0 {
			q.add(nil, "peakrate", fmt.Sprint(b.Peakrate), "minburst", fmt.Sprint(cmp.Or(b.Minburst, 1600)))
		}
		return q.words, q.err
	}
	q := qdisc{words: []string{"netem"}}
	if d := n.Delay; d != nil {
		q.add(nil, "delay")
		q.time("delay.latency", d.Latency)
		q.time("delay.jitter", cmp.Or(d.Jitter, "0ms"))
		q.percent("delay.correlation", cmp.Or(d.Correlation, "0"))
		if d.Reorder != nil {
			q.chance("delay.reorder", d.Reorder.Reorder, d.Reorder.Correlation)
			q.add(nil, "gap", fmt.Sprint(d.Reorder.Gap))
		}
	}
	if n.Loss != nil {
		q.chance("loss", n.Loss.Loss, n.Loss.Correlation)
	}
	if n.Duplicate != nil {
		q.chance("duplicate", n.Duplicate.Duplicate, n.Duplicate.Correlation)
	}
	if n.Corrupt != nil {
		q.chance("corrupt", n.Corrupt.Corrupt, n.Corrupt.Correlation)
	}
	if n.Rate != nil {
		q.rate("rate.rate", n.Rate.Rate)
	}
	return q.words, q.err
}

// External is an external target: a prefix, or a host that is yet to be resolved.
type External struct {
	Prefix netip.Prefix
	Host   string
	Port   uint16
}

// ParseExternal reads an IPv4 address, CIDR or host name, with an optional :port.
func ParseExternal(text string) (External, error) {
	var external External
	host, portText, hasPort := strings.Cut(text, ":")
	port, err := strconv.ParseUint(portText, 10, 16)
	if hasPort && (err != nil || port == 0) {
		return external, fmt.Errorf("%q has a bad port, or is IPv6, which is not supported", text)
	}
	external.Port = uint16(port)
	if address, err := netip.ParseAddr(host); err == nil {
		external.Prefix = netip.PrefixFrom(address, 32)
	} else if prefix, err := netip.ParsePrefix(host); err == nil {
		external.Prefix = prefix.Masked()
	} else if len(validation.IsDNS1123Subdomain(strings.ToLower(host))) == 0 && strings.Trim(host, "0123456789.") != "" {
		external.Host = host
	} else {
		return external, fmt.Errorf("%q is not an IPv4 address, a CIDR or a host name", text)
	}
	return external, nil
}
