package state

import (
	"encoding/json"
	"testing"
)

func TestASuggestedCommandCarriesItsContextAndNamespace(t *testing.T) {
	hints, db := Hints{Flags: " --context prod"}, Ref{Kind: KindStatefulSet, Namespace: "other", Name: "db"}
	for line, want := range map[string]string{
		Ballast("repair").On(db).Line():                                                                          "ballast repair sts/db -n other --context prod",
		Ballast("scale").On(db).With("--shards 3").Line():                                                        "ballast scale sts/db -n other --shards 3 --context prod",
		Ballast("get chaos").InScope([]string{"a", "b"}).Line():                                                  "ballast get chaos -n a,b --context prod",
		Ballast("check").InScope(nil).Line():                                                                     "ballast check -A --context prod",
		Ballast("repair").On(Ref{Kind: KindAddress, Name: "redis://10.0.0.1:6379"}).Line():                       "ballast repair redis://10.0.0.1:6379",
		Kubectl("exec").On(Ref{Kind: KindPod, Namespace: "shop", Name: "db-0"}).With("-- redis-cli -n 1").Line(): "kubectl exec pod/db-0 -n shop --context prod -- redis-cli -n 1",
	} {
		if once := hints.Line(line); once != want || hints.Line(once) != want {
			t.Errorf("got %s, then %s; want %s", once, hints.Line(once), want)
		}
	}
	for text, want := range map[string]string{
		"see " + Kubectl("get storageclass").Hint() + " or " + Ballast("check").In("shop").Hint(): "see `kubectl get storageclass --context prod` or `ballast check -n shop --context prod`",
		"run `ballast recover a -n shop; ballast recover --all -A`":                               "run `ballast recover a -n shop --context prod; ballast recover --all -A --context prod`",
		"try `ballast demo` or `ballast get --help`":                                              "try `ballast demo` or `ballast get --help`",
		"`a`; ballast waits for `b`, a stray ` and `ballast install`":                             "`a`; ballast waits for `b`, a stray ` and `ballast install --context prod`",
	} {
		if once := hints.Text(text); once != want || hints.Text(once) != want {
			t.Errorf("got %s, then %s; want %s", once, hints.Text(once), want)
		}
	}
}

func TestCommandsAreCompletedInEachStringOfADocument(t *testing.T) {
	hints := Hints{Flags: " --kubeconfig " + ShellWord(`/it's "mine"`)}
	texts := []string{"run `ballast check`", "cut short: `ballast che", "` is a backquote"}
	encoded, err := json.Marshal(texts)
	var got []string
	if err == nil {
		err = json.Unmarshal(hints.JSON(encoded), &got)
	}
	if err != nil || len(got) != 3 || got[0] != "run `ballast check"+hints.Flags+"`" || got[1] != texts[1] || got[2] != texts[2] {
		t.Errorf("got %q, %v", got, err)
	}
}
