package topology

import (
	"reflect"
	"slices"
	"strings"
	"testing"
)

func FuzzParseInfo(f *testing.F) {
	f.Add("# Server\r\nredis_version:7.2.4\r\nvalkey_version:9.1.0\r\nrole:slave\r\nmaster_host:fd00::5\r\nmaster_port:6379\r\n")
	f.Add("cluster_state:ok\r\nused_memory:5\r\ndb0:keys=5,expires=0\r\ndb3:keys=2,expires=1")
	f.Fuzz(func(t *testing.T, reply string) {
		info := ParseInfo(reply)
		if other := ParseInfo(strings.ReplaceAll(reply, "\n", "\r\n")); !reflect.DeepEqual(other, info) {
			t.Fatalf("its line ends change %+v into %+v", info, other)
		}
		if info.Replica != (info.MasterAddress != "") {
			t.Fatalf("got %+v", info)
		}
	})
}

func FuzzParseSlots(f *testing.F) {
	f.Add("0-10,5 11 16383 9-9")
	f.Fuzz(func(t *testing.T, text string) {
		slots, err := ParseSlots(text)
		if err != nil {
			return
		}
		if again, err := ParseSlots(slots.String()); err != nil || !slices.Equal(again, slots) || !slices.Equal(SlotsOf(slots.List()...), slots) {
			t.Fatalf("%q gives %v, and then %v, %v", text, slots, again, err)
		}
	})
}
