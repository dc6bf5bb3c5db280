package cmd

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ballast-ops/ballast/internal/state"
)

func TestALogOfProgressEndsOnItsFullCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out, err := os.Create(filepath.Join(t.TempDir(), "log"))
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = out.Close() }()
		meter := startMeter(out, state.Hints{})
		meter.report(state.Progress{Total: 2, Unit: "injected"})
		time.Sleep(700 * time.Millisecond)
		meter.report(state.Progress{Done: 2, Total: 2, Unit: "injected"})
		meter.stop()
		if log, err := os.ReadFile(out.Name()); string(log) != "0/2 injected\n2/2 injected\n" {
			t.Errorf("got %q, %v", log, err)
		}
	})
}
