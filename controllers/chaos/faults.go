package chaos

import (
	"cmp"
	"net/netip"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
)

// faultFor turns a spec into the fault for the records of one selector.
func faultFor(cluster fault.Injector, o *object, e spec.Experiment, selectorKey string) fault.Fault {
	switch {
	case e.Stress != nil:
		arguments, _ := e.Stress.Arguments() // checked by Decode
		return fault.Stress{Injector: cluster, Arguments: arguments}
	case e.Network != nil:
		return networkFault(cluster, e.Network, selectorKey, peersOf(o, selectorKey))
	case e.Pod.Action == spec.PodKill:
		return fault.KillPod{Injector: cluster, GraceSeconds: e.Pod.GracePeriod}
	case e.Pod.Action == spec.ContainerKill:
		return fault.KillContainer{Injector: cluster}
	}
	return fault.Pause{Injector: cluster}
}

// peersOf gives the far ends for one selector's pods: the other selector's, as they were chosen.
func peersOf(o *object, selectorKey string) []fault.Peer {
	var peers []fault.Peer
	if selectorKey == spec.MainKey {
		peers = append(peers, o.targets.External...)
	}
	for _, r := range o.records() {
		if address, err := netip.ParseAddr(o.targets.Records[r.key()].IP); err == nil && r.SelectorKey != selectorKey {
			peers = append(peers, fault.Peer{Prefix: netip.PrefixFrom(address, address.BitLen())})
		}
	}
	return peers
}

func networkFault(cluster fault.Injector, n *spec.Network, selectorKey string, peers []fault.Peer) fault.Fault {
	outbound, inbound, device := n.Direction != "from", n.Direction != "to", n.Device
	if selectorKey == spec.TargetKey {
		outbound, inbound, device = inbound, outbound, n.TargetDevice
	}
	percent, drops := n.DropPercent()
	switch {
	case n.Action == spec.Partition:
		return fault.Drop{Injector: cluster, Outbound: outbound, Inbound: inbound, Peers: peers, Device: device, Percent: percent}
	case !outbound:
		return fault.Untouched{Injector: cluster}
	case drops:
		return fault.Drop{Injector: cluster, Outbound: true, Peers: peers, Device: device, Percent: percent}
	}
	qdisc, _ := n.Qdisc() // checked by Decode
	return fault.Shape{Injector: cluster, Peers: peers, Device: cmp.Or(device, "eth0"), Qdisc: qdisc}
}
