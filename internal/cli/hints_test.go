package cli

import (
	"fmt"
	"testing"

	"github.com/spf13/pflag"
)

func TestAFixGoesToTheClusterThatWasChecked(t *testing.T) {
	a := &app{flags: pflag.NewFlagSet("check", pflag.ContinueOnError)}
	for _, name := range []string{"kubeconfig", "context", "cluster", "token"} {
		a.flags.String(name, "", "")
	}
	if err := a.flags.Parse([]string{"--context", "prod-eu", "--kubeconfig", "/it's $mine", "--token", "secret"}); err != nil {
		t.Fatal(err)
	}
	flags := ` --kubeconfig '/it'\''s $mine' --context prod-eu `
	for fix, want := range map[string]string{
		"ballast repair sts/db -n shop": "ballast" + flags + "repair sts/db -n shop",
		"kubectl describe pod db-0":     "kubectl" + flags + "describe pod db-0",
		"see `kubectl get pods`":        "see `kubectl" + flags + "get pods`",
	} {
		if got := a.fixOnThisCluster(fix); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	const message = "ballast stopped; run `ballast%[1]srecover a/b; ballast%[1]srecover a/c`, or try `ballast demo`"
	if got, want := a.onThisCluster(fmt.Sprintf(message, " ")), fmt.Sprintf(message, flags); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
