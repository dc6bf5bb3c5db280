package topology

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const table = `a 127.0.0.1:7110@17110,r-0.r-headless myself,master - 0 1798166481000 1 connected 0-7999 [4748->-b] [9000-<-b]
b fd00::5:7111@17111,,tls-port=0,shard-id=x master,fail? - 1798166503403 1798166502495 9 disconnected 1087 8000-15999
c 127.0.0.1:7129@17129 handshake - 0 0 0 disconnected
d :0@0,r-0.r-headless slave,noaddr,new-flag a 1798166500183 1798166499778 8 disconnected
`

func TestParseNodes(t *testing.T) {
	view, err := ParseNodes(strings.ReplaceAll(table, "\n", "\r\n"))
	want := View{
		{ID: "a", IP: "127.0.0.1", Port: 7110, BusPort: 17110, Flags: []string{"myself", "master"}, PongRecv: 1798166481000,
			Epoch: 1, Linked: true, Slots: Slots{{0, 7999}}, Migrating: map[int]string{4748: "b"}, Importing: map[int]string{9000: "b"}},
		{ID: "b", IP: "fd00::5", Port: 7111, BusPort: 17111, Flags: []string{"master", "fail?"}, PingSent: 1798166503403, PongRecv: 1798166502495,
			Epoch: 9, Slots: Slots{{1087, 1087}, {8000, 15999}}},
		{ID: "d", Flags: []string{"slave", "noaddr", "new-flag"}, MasterID: "a", PingSent: 1798166500183, PongRecv: 1798166499778, Epoch: 8},
	}
	if err != nil || !reflect.DeepEqual(view, want) {
		t.Fatalf("got %+v, %v", view, err)
	}
	if got := view[1].Address(); got != "[fd00::5]:7111" {
		t.Errorf("address = %s", got)
	}
}

func TestParseNodesRefusesWhatItCannotRead(t *testing.T) {
	const start = "a :1@2 myself,master - 0 0 0 connected "
	for _, reply := range []string{"", "ERR unknown", start + "16384", start + "9-3", start + "[5]", start + "[x->-b]", "a nowhere myself - 0 0 0 connected", "a :1@2 master - 0 0 0 connected"} {
		if view, err := ParseNodes(reply); err == nil {
			t.Errorf("%q gives %+v", reply, view)
		}
	}
}

func FuzzParseNodes(f *testing.F) {
	f.Add(table)
	f.Add("f :7145@17145 myself,master - 0 0 0 connected 5 5-9 0-16383")
	f.Fuzz(func(t *testing.T, reply string) {
		view, err := ParseNodes(reply)
		if err != nil {
			return
		}
		for _, node := range view {
			if again, err := ParseSlots(node.Slots.String()); err != nil || !slices.Equal(again, node.Slots) || node.Slots.Count() > SlotCount {
				t.Fatalf("slots %v come back as %v, %v", node.Slots, again, err)
			}
		}
		// Whatever a server says, judging it must end, and not panic.
		cluster := Assemble([]*Member{{Name: "x", Node: view.Self(), View: view, StateOK: true}})
		if cluster.Settled() == nil && len(cluster.Uncovered()) > 0 {
			t.Fatal("a cluster with uncovered slots counts as settled")
		}
	})
}

func TestSlotsAreASet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		slot := rapid.OneOf(rapid.IntRange(0, 40), rapid.IntRange(SlotCount-40, SlotCount-1))
		a, b := rapid.SliceOf(slot).Draw(t, "a"), rapid.SliceOf(slot).Draw(t, "b")
		x, y := SlotsOf(a...), SlotsOf(b...)
		probe := slot.Draw(t, "probe")
		inA, inB := slices.Contains(a, probe), slices.Contains(b, probe)
		if x.Union(y).Contains(probe) != (inA || inB) || x.Intersect(y).Contains(probe) != (inA && inB) || x.Without(y).Contains(probe) != (inA && !inB) {
			t.Fatalf("wrong about %d in %v and %v", probe, x, y)
		}
		if want := slices.Compact(slices.Sorted(slices.Values(a))); !slices.Equal(x.List(), want) || x.Count() != len(want) {
			t.Fatalf("%v lists %v", want, x.List())
		}
	})
}

func TestParseInfoSeesThroughValkeysVersion(t *testing.T) {
	info := ParseInfo("# Server\r\nredis_version:7.2.4\r\nvalkey_version:9.1.0\r\nrole:slave\r\nmaster_host:fd00::5\r\nmaster_port:6379\r\ndb0:keys=5,expires=0\r\ndb3:keys=2,expires=1\r\n")
	if info.Server() != "Valkey 9.1.0" || info.Keys != 7 || len(info.Databases) != 2 || info.MasterAddress != "[fd00::5]:6379" {
		t.Fatalf("got %+v", info)
	}
}
