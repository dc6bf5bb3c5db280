package cli

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/ballast-ops/ballast/internal/state"
)

func confirm(ctx context.Context, plan *state.Plan, yes bool) error {
	switch {
	case yes && plan.NeedsPerson == "":
		return nil
	case yes && !isTerminal(os.Stdin):
		return state.Refuse("--yes is not enough: %s", plan.NeedsPerson)
	case !isTerminal(os.Stdin):
		return state.Refuse("there is no terminal to ask on, so nothing was changed: pass --yes to go ahead, or --dry-run for the plan alone")
	}
	question := "Go ahead? [y/N] "
	if plan.TypedName != "" {
		question = fmt.Sprintf("Type %s to go ahead: ", plan.TypedName)
	}
	fmt.Fprint(os.Stderr, question)
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answers <- strings.TrimSpace(line)
	}()
	select {
	case answer := <-answers:
		agreed := strings.EqualFold(answer, "y") || strings.EqualFold(answer, "yes")
		if plan.TypedName != "" {
			agreed = answer == plan.TypedName
		}
		if agreed {
			return nil
		}
	case <-ctx.Done():
		fmt.Fprintln(os.Stderr)
	}
	return state.Refuse("not confirmed; nothing was changed")
}
