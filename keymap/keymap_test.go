package keymap

import (
	"strings"
	"testing"

	"github.com/ballast-ops/ballast/controllers/action"
)

var actions = []action.Action{
	{Name: "apply", Key: &action.Key{Default: "a"}},
	{Name: "recover", Key: &action.Key{Default: "r"}},
	{Name: "drill", Key: &action.Key{Default: "D"}},
}

func TestRebindingReplacesTheDefault(t *testing.T) {
	keys, err := New(actions, map[string][]string{"apply": {"F", "ctrl+a"}, "drill": nil})
	if err != nil {
		t.Fatal(err)
	}
	if keys.Action("ctrl+a") != "apply" || keys.Key("apply") != "F" || keys.Action("a") != "" || keys.Key("drill") != "" || keys.Action("r") != "recover" {
		t.Errorf("got %v", keys.Bindings())
	}
}

func TestBadBindingsAreRefused(t *testing.T) {
	for _, c := range [][3]string{{"aply", "x", `did you mean "apply"`}, {"apply", "r", "both apply and recover"}, {"apply", "ctrl+c", "not a key"}, {"apply", "Control-A", "not a key"}} {
		if _, err := New(actions, map[string][]string{c[0]: {c[1]}}); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%v: got %v", c, err)
		}
	}
}
