package cmd

import (
	"errors"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/ballast-ops/ballast/internal/state"
)

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(command *cobra.Command) {
		if help := command.UsageString(); !strings.Contains(help, "Examples:") || !strings.Contains(command.Example, command.CommandPath()) {
			t.Errorf("%s has no example of itself:\n%s", command.CommandPath(), help)
		}
		for line := range strings.Lines(command.Example) {
			if err := parseExample(line); err != nil {
				t.Errorf("%s: %v", strings.TrimSpace(line), err)
			}
		}
		for _, child := range command.Commands() {
			visit(child)
		}
	}
	visit(newApp().rootCommand())
}

func parseExample(line string) error {
	_, line, _ = strings.Cut(line, "ballast ")
	if end := strings.IndexAny(line, "#)&|"); end >= 0 {
		line = line[:end]
	}
	command, args, err := newApp().rootCommand().Find(strings.Fields(line))
	if err == nil {
		err = command.ParseFlags(args)
	}
	if err != nil {
		return err
	}
	return errors.Join(command.ValidateArgs(command.Flags().Args()), command.ValidateRequiredFlags())
}

func TestBareProbeSaysWhatItNeeds(t *testing.T) {
	if err := parseExample("ballast probe"); err == nil || !strings.Contains(err.Error(), "ballast probe -- redis-cli role") {
		t.Errorf("got %v", err)
	}
}

func TestTheDemoOnAMacSaysThatItNeedsLinux(t *testing.T) {
	if err := newApp().runDemo(t.Context(), "darwin"); !state.IsRefusal(err) || !strings.Contains(err.Error(), "needs Linux") {
		t.Errorf("got %v", err)
	}
}
