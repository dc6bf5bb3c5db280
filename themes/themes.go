// Package themes names colours by purpose, and knows what a terminal can draw.
package themes

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/charmbracelet/lipgloss"
	"github.com/muesli/termenv"
	"go.yaml.in/yaml/v3"

	"github.com/ballast-ops/ballast/internal/yamlfile"
)

// Tone is a purpose that text can have.
type Tone uint8

// The tones. Series is the first of SeriesCount that only tell things apart.
const (
	Plain Tone = iota
	Faint
	Heading
	Accent
	Good
	Warn
	Bad
	Primary
	Badge
	Series

	SeriesCount = 6
	toneCount   = int(Series) + SeriesCount
)

var toneNames = [toneCount]string{
	"text", "faint", "heading", "accent", "good", "warn", "bad", "primary", "badge",
	"series1", "series2", "series3", "series4", "series5", "series6",
}

// palette maps the tones' names, and "selection", to colours.
type palette map[string]string

func builtIn(name string) (palette, bool) {
	switch name {
	case "dark":
		return palette{
			"faint": "245", "heading": "110", "accent": "81", "good": "114", "warn": "221", "bad": "203", "primary": "213",
			"badge": "81", "selection": "237",
			"series1": "75", "series2": "114", "series3": "215", "series4": "176", "series5": "80", "series6": "229",
		}, true
	case "light":
		return palette{
			"faint": "242", "heading": "24", "accent": "26", "good": "28", "warn": "130", "bad": "160", "primary": "90",
			"badge": "26", "selection": "254",
			"series1": "26", "series2": "28", "series3": "166", "series4": "90", "series5": "30", "series6": "94",
		}, true
	}
	return palette{}, name == "mono"
}

// Theme paints text. The zero Theme draws plain ASCII.
type Theme struct {
	// Unicode is false when only ASCII may be drawn.
	Unicode bool
	// Each style is kept as its opening sequence, since a frame paints hundreds of cells.
	open [2][toneCount]string
}

// Paint styles text. On a selected line it also gets the selection's background.
func (t *Theme) Paint(text string, tone Tone, selected bool) string {
	open := t.open[0][tone]
	if selected {
		open = t.open[1][tone]
	}
	if open == "" || text == "" {
		return text
	}
	return open + text + "\x1b[0m"
}

// Load makes the named theme for the terminal that getenv describes. A name that is not built
// in is a file in dir; no name chooses dark or light by COLORFGBG. It asks the terminal nothing.
func Load(name, dir string, getenv func(string) string) (Theme, error) {
	if name == "" {
		name = "dark"
		if strings.HasSuffix(getenv("COLORFGBG"), ";15") || strings.HasSuffix(getenv("COLORFGBG"), ";7") {
			name = "light"
		}
	}
	colours, found := builtIn(name)
	if !found {
		path := filepath.Join(dir, name+".yaml")
		var err error
		colours, err = readPalette(path)
		if errors.Is(err, fs.ErrNotExist) {
			return Theme{}, fmt.Errorf("no theme %q: use dark, light or mono, or write %s", name, path)
		} else if err != nil {
			return Theme{}, fmt.Errorf("theme %s: %w", path, err)
		}
	}
	return build(colours, profileOf(getenv), drawsUnicode(getenv)), nil
}

var colour = regexp.MustCompile(`^(#[0-9a-fA-F]{6}|1?[0-9]?[0-9]|2[0-4][0-9]|25[0-5])$`)

func readPalette(path string) (palette, error) {
	root, err := yamlfile.ReadOne(path)
	if err != nil {
		return nil, err
	}
	colours, _ := builtIn("dark")
	own, names := palette{}, append(toneNames[:], "selection", "base", "version")
	err = yamlfile.Each(root, func(key string, value *yaml.Node) error {
		var ok bool
		switch {
		case key == "version":
			if value.Value != "1" {
				return fmt.Errorf("this ballast reads version 1, not %q; upgrade it", value.Value)
			}
		case key == "base":
			colours, ok = builtIn(value.Value)
			if !ok {
				return fmt.Errorf("%q is not dark, light or mono", value.Value)
			}
		case !slices.Contains(names, key):
			return yamlfile.Unknown(key, names)
		case !colour.MatchString(value.Value):
			return fmt.Errorf(`%q is not a colour: write 0 to 255, or "#rrggbb" in quotes`, value.Value)
		default:
			own[key] = value.Value
		}
		return nil
	})
	maps.Copy(colours, own)
	return colours, err
}

func profileOf(getenv func(string) string) termenv.Profile {
	term := getenv("TERM")
	switch {
	case getenv("NO_COLOR") != "" || getenv("CLICOLOR") == "0" || term == "" || term == "dumb" || strings.HasPrefix(term, "vt"):
		return termenv.Ascii
	case getenv("COLORTERM") == "truecolor" || getenv("COLORTERM") == "24bit":
		return termenv.TrueColor
	case slices.Contains([]string{"linux", "ansi", "screen", "xterm"}, term):
		return termenv.ANSI
	}
	return termenv.ANSI256
}

func drawsUnicode(getenv func(string) string) bool {
	for _, variable := range []string{"LC_ALL", "LC_CTYPE", "LANG"} {
		if locale := strings.ToLower(getenv(variable)); locale != "" {
			return strings.Contains(strings.ReplaceAll(locale, "-", ""), "utf8") && !strings.HasPrefix(getenv("TERM"), "vt")
		}
	}
	return false
}

func build(colours palette, profile termenv.Profile, unicode bool) Theme {
	renderer := lipgloss.NewRenderer(io.Discard)
	renderer.SetColorProfile(profile)
	renderer.SetHasDarkBackground(true)
	theme := Theme{Unicode: unicode}
	for i, name := range toneNames {
		tone := Tone(i)
		style := renderer.NewStyle().Foreground(lipgloss.Color(colours[name])).
			Bold(tone == Heading || tone == Primary || tone == Badge || tone == Bad).Reverse(tone == Badge)
		selected := style.Background(lipgloss.Color(colours["selection"]))
		if colours["selection"] == "" || profile == termenv.ANSI {
			selected = style.Bold(true)
		}
		theme.open[0][i], _, _ = strings.Cut(style.Render("x"), "x")
		theme.open[1][i], _, _ = strings.Cut(selected.Render("x"), "x")
	}
	return theme
}
