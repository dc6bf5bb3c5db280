package ui

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

func TestAnEnterConfirmsOnlyOnceTheKeyBeforeItHasShown(t *testing.T) {
	sink, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = sink.Close() }()
	for what, meanwhile := range map[string]func(night){
		"a frame": func(n night) { _, _ = n.out.Write([]byte(n.View())) },
		"a pause": func(night) { time.Sleep(unansweredFor) },
	} {
		synctest.Test(t, func(t *testing.T) {
			n := scene{keys: "Ml\r\t\r\r"}.play(t, "carts", modern, [2]int{80, 24})
			if n.session.Engine.Manages(state.SystemRoles) || !strings.Contains(n.shown(), "Press it again") {
				t.Fatalf("keys typed blind gave:\n%s", n.shown())
			}
			n.out.File = sink
			meanwhile(n)
			n.keys("\r")
			if !n.session.Engine.Manages(state.SystemRoles) {
				t.Errorf("Enter after %s gave:\n%s", what, n.shown())
			}
		})
	}
}

func TestAPlanThatIsOutOfSightIsNotConfirmed(t *testing.T) {
	n := scene{keys: "Ml\r\t"}.play(t, "carts", modern, [2]int{80, 24}, [2]int{40, 10})
	n.out.answered.Store(true)
	n.keys("\r")
	n.resize(80, 24)
	if n.session.Engine.Manages(state.SystemRoles) || !strings.Contains(n.shown(), "too small") {
		t.Errorf("it shows:\n%s", n.shown())
	}
}

func TestAPanicQuitsWithAnErrorSoThatTheTerminalIsRestored(t *testing.T) {
	n := newNight(t, "carts", modern)
	n.config.Guard = worker.NewGroup(slog.New(slog.DiscardHandler)).Guard
	_, afterUpdate := n.Update(stepMsg(func() tea.Cmd { panic("in the model") }))
	inBackground := n.await("reading", func(context.Context) func() { panic("in a read") })
	for where, cmd := range map[string]tea.Cmd{"in the model": afterUpdate, "in a read": inBackground} {
		if _, quits := cmd().(tea.QuitMsg); !quits || !strings.Contains(fmt.Sprint(n.work.failure()), where) {
			t.Errorf("a panic %s gave %v", where, n.work.failure())
		}
	}
}
