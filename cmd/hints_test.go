package cmd

import (
	"testing"

	"github.com/spf13/pflag"

	"github.com/ballast-ops/ballast/internal/kube"
)

func TestHintsLeaveOutTheLoginOfAServer(t *testing.T) {
	a := &app{flags: pflag.NewFlagSet("check", pflag.ContinueOnError)}
	a.flags.String("server", "", "")
	if err := a.flags.Set("server", "ops:hunter2@127.0.0.1:1"); err != nil {
		t.Fatal(err)
	}
	if got := a.hintsFor(&kube.Target{}).Flags; got != " --server 127.0.0.1:1" {
		t.Errorf("got %s", got)
	}
}

func TestHintsRepeatWhatChoseTheCluster(t *testing.T) {
	a := &app{flags: pflag.NewFlagSet("check", pflag.ContinueOnError)}
	for _, name := range []string{"kubeconfig", "cluster", "token"} {
		a.flags.String(name, "", "")
	}
	if err := a.flags.Parse([]string{"--cluster", "other", "--kubeconfig", "/it's $mine", "--token", "secret"}); err != nil {
		t.Fatal(err)
	}
	const flags = ` --kubeconfig '/it'\''s $mine' --context prod-eu`
	target := &kube.Target{Context: "prod-eu", Contexts: []string{"prod-eu"}}
	for switched, want := range map[bool]string{false: flags + " --cluster other", true: flags} {
		target.Switched = switched
		if got := a.hintsFor(target); got.Flags != want {
			t.Errorf("got %+v, want %s", got, want)
		}
	}
}
