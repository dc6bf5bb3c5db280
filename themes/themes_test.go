package themes

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func environment(pairs string) func(string) string {
	return func(name string) (value string) {
		for _, pair := range strings.Fields(pairs) {
			if rest, ok := strings.CutPrefix(pair, name+"="); ok {
				value = rest
			}
		}
		return value
	}
}

func TestTheTerminalDecidesWhatIsDrawn(t *testing.T) {
	for _, c := range []struct {
		theme, env, want string
		unicode          bool
	}{
		{"", "", "\x1b[38;5;114mx\x1b[0m", true}, {"", "COLORFGBG=0;15", "\x1b[38;5;28mx\x1b[0m", true}, {"light", "CI=true", "\x1b[38;5;28mx\x1b[0m", true},
		{"mono", "", "x", true}, {"", "NO_COLOR=1", "x", true}, {"", "TERM=vt100", "x", false}, {"mono", "LC_ALL=C", "x", false},
	} {
		theme, err := Load(c.theme, "", environment("TERM=xterm-256color LANG=en_GB.UTF-8 "+c.env))
		if got := theme.Paint("x", Good, false); err != nil || got != c.want || theme.Unicode != c.unicode {
			t.Errorf("%+v: got %q, unicode %v, %v", c, got, theme.Unicode, err)
		}
	}
}

func TestAUsersOwnTheme(t *testing.T) {
	dir, env := t.TempDir(), environment("TERM=xterm-256color COLORTERM=truecolor")
	load := func(text string) (Theme, error) {
		if err := os.WriteFile(filepath.Join(dir, "own.yaml"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return Load("own", dir, env)
	}
	theme, err := load("version: 1\ngood: \"#ff0000\"\nbase: light\n")
	if err != nil || !strings.Contains(theme.Paint("x", Good, false), "255;0;0") || !strings.Contains(theme.Paint("x", Warn, false), "130") {
		t.Errorf("got %q, %v", theme.Paint("x", Good, false), err)
	}
	for text, want := range map[string]string{"good: #ff0000": "in quotes", "god: 1": `did you mean "good"`, "base: pink": "not dark"} {
		if _, err := load(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", text, err)
		}
	}
	if _, err := Load("absent", dir, env); err == nil || !strings.Contains(err.Error(), "absent.yaml") {
		t.Errorf("got %v", err)
	}
}

func TestAThemeOfTheFirstReleaseIsRead(t *testing.T) {
	theme, err := Load("production", "testdata", environment("TERM=xterm-256color COLORTERM=truecolor"))
	if got := theme.Paint("x", Badge, false); err != nil || !strings.Contains(got, "255;95;95") {
		t.Errorf("got %q, %v", got, err)
	}
}
