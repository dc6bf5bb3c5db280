package controllers

import (
	"testing"
	"time"

	"github.com/ballast-ops/ballast/controllers/chaos"
	"github.com/ballast-ops/ballast/controllers/crds"
	"github.com/ballast-ops/ballast/controllers/maintenance"
	"github.com/ballast-ops/ballast/controllers/redis"
	"github.com/ballast-ops/ballast/controllers/volumes"
	"github.com/ballast-ops/ballast/internal/state"
)

// Journals hold these strings, so a change would strand the operations that are unfinished.
func TestEachRequestHasItsStoredCommandAndOnePlanner(t *testing.T) {
	ref := func(kind, name string) state.Ref { return state.Ref{Kind: kind, Namespace: "shop", Name: name} }
	set, risks := ref("sts", "db"), state.MoveRisks{AcceptFewerCopies: true, AcceptEviction: true}
	size, err := state.ParseSize("+20%")
	if err != nil {
		t.Fatal(err)
	}
	for want, request := range map[string]state.Request{
		"apply":                  state.ApplyRequest{Namespace: "shop", Detach: true},
		"pod-kill pod/db-0":      chaos.FaultRequest{Pod: ref("pod", "db-0"), Action: "pod-kill", Duration: "2m"},
		"recover podchaos/x":     chaos.RecoverRequest{Target: ref("podchaos", "x"), Delete: true},
		"recover --all":          chaos.RecoverRequest{All: true},
		"install":                crds.InstallRequest{},
		"uninstall":              crds.InstallRequest{Remove: true},
		"resume resize-db-x":     ResumeRequest{Operation: ref("operation", "resize-db-x")},
		"cancel resize-db-x":     ResumeRequest{Operation: ref("operation", "resize-db-x"), Cancel: true},
		"switchover node/worker": maintenance.SwitchoverRequest{Target: state.Ref{Kind: "node", Name: "worker"}},

		"drill sts/db --fault pause --expect-within 1m0s": maintenance.DrillRequest{Target: set, Fault: "pause", ExpectWithin: time.Minute},
		"drill sts/db --fault kill --expect-within 1.5s --writes --accept-loss": maintenance.DrillRequest{
			Target: set, Fault: "kill", ExpectWithin: 1500 * time.Millisecond, Writes: true, AcceptLoss: true,
		},
		"rebalance sts/db": redis.RebalanceRequest{Target: set, By: "slots", Method: "auto"},
		"rebalance redis://[::1]:7000 --weight [::1]:7001=1e+06 --weight db-0=0.5 --by keys --method classic --accept-fewer-copies --accept-eviction": redis.RebalanceRequest{
			Target:  state.Ref{Kind: state.KindAddress, Name: "redis://[::1]:7000"},
			Weights: map[string]float64{"db-0": 0.5, "[::1]:7001": 1e6}, By: "keys", Method: "classic", MoveRisks: risks,
		},
		"repair sts/db --accept-loss --drop-stray-keys":                   redis.RepairRequest{Target: set, AcceptLoss: true, DropStrayKeys: true},
		"scale sts/db --shards 4 --accept-fewer-copies --accept-eviction": redis.ScaleRequest{Target: set, Shards: 4, MoveRisks: risks},
		"resize sts/db --size +20%":                                       volumes.ResizeRequest{Target: set, Size: size, Parallel: 1},
		"resize tc/db --member tikv --volume 'a b' --size +20% --class gp3 --attributes-class fast --parallel 2 --evict-leaders --recreate --allow-slower": volumes.ResizeRequest{
			Target: ref("tc", "db"), Member: "tikv", Volume: "a b", Size: size, Class: "gp3", AttributesClass: "fast",
			Parallel: 2, EvictLeaders: true, Recreate: true, AllowSlower: true,
		},
	} {
		if got := request.Command().String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		planners := 0
		for _, b := range new(Engine).actions() {
			if b.handles(request) {
				planners++
			}
		}
		if planners != 1 {
			t.Errorf("%s has %d planners", want, planners)
		}
	}
}
