package views

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

func TestABrokenCommandIsTheSameCommandToAShell(t *testing.T) {
	words := []string{"recover", "podchaos/" + strings.Repeat("long-", 30), "--context", "it's prod eu", "-n", "shop"}
	text := "ballast"
	for _, word := range words {
		text += " " + state.ShellWord(word)
	}
	for width := 40; width < 240; width += 13 {
		c := canvas{theme: &themes.Theme{}, width: width}
		script := `ballast() { printf '%s\n' "$@"; }`
		for _, l := range c.command(plain("    "), text) {
			script += "\n" + c.draw(l)
		}
		if got, err := exec.Command("sh", "-c", script).Output(); err != nil || string(got) != strings.Join(words, "\n")+"\n" {
			t.Errorf("at %d columns it gives %q, %v:\n%s", width, got, err, script)
		}
	}
}
