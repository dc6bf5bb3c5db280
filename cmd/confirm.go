package cmd

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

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
	if dropTypedAhead(os.Stdin) {
		fmt.Fprintln(os.Stderr, "What was typed before this plan showed has been dropped.")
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

// dropTypedAhead discards the lines that wait at a terminal, since none of them answers a question
// that has yet to be asked.
func dropTypedAhead(terminal *os.File) (dropped bool) {
	fd, buffer := int(terminal.Fd()), make([]byte, 4096)
	for {
		var waiting unix.FdSet
		waiting.Set(fd)
		if ready, err := unix.Select(fd+1, &waiting, nil, nil, &unix.Timeval{}); errors.Is(err, unix.EINTR) {
			continue
		} else if ready < 1 {
			return dropped
		}
		if n, _ := terminal.Read(buffer); n == 0 {
			return dropped
		}
		dropped = true
	}
}
