package state

import "testing"

func TestASuggestedCommandCarriesItsContextAndNamespace(t *testing.T) {
	hints := Hints{Flags: " --context prod", Namespace: "home"}
	for fix, want := range map[string]string{
		"ballast repair sts/db -n other":                    "ballast repair sts/db -n other --context prod",
		"kubectl exec db-0 -- redis-cli -n 1":               "kubectl exec db-0 -n shop --context prod -- redis-cli -n 1",
		"see `kubectl get storageclass` or `ballast check`": "see `kubectl get storageclass --context prod` or `ballast check -n shop --context prod`",
		"run `ballast recover a; ballast recover --all -A`": "run `ballast recover a -n shop --context prod; ballast recover --all -A --context prod`",
		"try `ballast demo` or `ballast get --help`":        "try `ballast demo` or `ballast get --help`",
		"ballast repair redis://10.0.0.1:6379":              "ballast repair redis://10.0.0.1:6379",
	} {
		once := hints.Findings([]Finding{{Namespace: "shop", Fix: fix}})
		if got := hints.Findings(once)[0].Fix; once[0].Fix != want || got != want {
			t.Errorf("got %s, then %s; want %s", once[0].Fix, got, want)
		}
	}
}
