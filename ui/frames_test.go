package ui

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode"

	"github.com/charmbracelet/x/ansi"

	"github.com/ballast-ops/ballast/test/golden"
)

const (
	modern   = "TERM=xterm-256color LANG=C.UTF-8"
	longName = "payments-ledger-eu-central-production-redis-cluster"
	wideName = "注文データベース東京本番クラスター第一系統"
)

var (
	trailingSpaces = regexp.MustCompile(` +\n`)
	blankLines     = regexp.MustCompile(`\n{4,}`)
	colours        = regexp.MustCompile(`\x1b\[[0-9;]*m`)
)

// album is every scene as plain text.
func album(t *testing.T, name, variables string, sizes ...[2]int) string {
	var out strings.Builder
	for _, s := range scenes() {
		frame := trailingSpaces.ReplaceAllString(ansi.Strip(s.play(t, name, variables, sizes...).shown())+"\n", "\n")
		frame = blankLines.ReplaceAllStringFunc(frame, func(run string) string { return fmt.Sprintf("\n(%d blank lines)\n", len(run)-1) })
		fmt.Fprintf(&out, "==== %s\n%s", s.title, frame)
	}
	return out.String()
}

func TestGoldenFrames(t *testing.T) {
	usual, large, tiny := [2]int{80, 24}, [2]int{160, 50}, [2]int{30, 5}
	// Cases that share a file must look alike.
	for _, c := range []struct {
		file, name, variables string
		sizes                 [][2]int
	}{
		{"80x24", "carts", modern, [][2]int{usual}},
		{"80x24", "carts", modern + " NO_COLOR=1", [][2]int{usual}},
		{"80x24", "carts", modern, [][2]int{large, tiny, usual}},
		{"80x24-ascii", "carts", "TERM=vt100 LANG=C.UTF-8", [][2]int{usual}},
		{"80x24-ascii", "carts", "TERM=xterm LANG=C", [][2]int{usual}},
		{"80x24-long", longName, modern, [][2]int{usual}},
		{"80x24-wide", wideName, modern, [][2]int{usual}},
		{"60x16-resized", "carts", modern, [][2]int{usual, {60, 16}}},
	} {
		t.Run(fmt.Sprint(c.file, " ", c.variables, " ", c.sizes), func(t *testing.T) {
			golden.Check(t, filepath.Join("..", "testdata", "frames", c.file+".txt"), album(t, c.name, c.variables, c.sizes...))
		})
	}
}

func TestFramesFitTheirWindowWhateverTheNames(t *testing.T) {
	for _, name := range []string{"a", strings.Repeat("long-name-", 25), wideName, "x\x1b]0;owned\a\x1b[2J\r\n\u009b"} {
		for _, variables := range []string{modern, modern + " NO_COLOR=1", "TERM=vt100 LANG=C"} {
			for _, s := range scenes() {
				if s.title == "Plan" && strings.Contains(name, "\x1b") {
					continue // typing that name is pressing esc
				}
				n := s.play(t, name, variables, [2]int{80, 24})
				for _, size := range [][2]int{{1, 1}, {30, 5}, {60, 16}, {80, 24}, {81, 25}, {160, 50}} {
					n.resize(size[0], size[1])
					lines := strings.Split(n.shown(), "\n")
					for _, line := range lines {
						if variables == modern {
							line = colours.ReplaceAllString(line, "")
						}
						undrawable := func(r rune) bool { return unicode.IsControl(r) || r > '~' && strings.HasSuffix(variables, "LANG=C") }
						if len(lines) != size[1] || ansi.StringWidth(line) > size[0] || strings.ContainsFunc(line, undrawable) {
							t.Fatalf("%s: %d lines at %v under %s, with %q", s.title, len(lines), size, variables, line)
						}
					}
				}
			}
		}
	}
}
