package admin

import (
	"slices"
	"testing"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
)

func TestReplicasAvoidTheirMastersHost(t *testing.T) {
	on := func(hosts ...string) (members []*topology.Member) {
		for _, host := range hosts {
			members = append(members, &topology.Member{Host: host})
		}
		return members
	}
	pairs := pairUp(on("x", "y", "z"), on("x", "y", "z"))
	if len(pairs) != 3 || slices.ContainsFunc(pairs, func(p pairing) bool { return p.master.Host == p.replica.Host }) {
		t.Fatalf("pairs = %+v", pairs)
	}
}
