package views

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

// Field is a line of input.
type Field struct {
	Label, Value, Hint string
	// Cursor counts runes.
	Cursor int
	// Choice marks a field whose value is picked with the arrows.
	Choice bool
}

// Dialog is a box over the list. Its scrolling part is the first of Plan, Findings, Detail and Text that is set.
type Dialog struct {
	Title    string
	Plan     *state.Plan
	Findings []state.Finding
	// Detail shows the selected row's whole detail.
	Detail bool
	// Text is shown as it is; a line that starts with "# " is a heading.
	Text   []string
	Scroll int
	// Commands marks text to be copied into a shell. The box then has no sides.
	Commands bool
	// Verbatim marks text from an object, in which no command is completed.
	Verbatim bool

	Fields  []Field
	Buttons []string
	// Focus is the field that gets what is typed, and Button the button that Enter presses.
	Focus, Button int
	Error         string
}

// editing keeps the cursor within width.
func (f *Field) editing(c canvas, width int) []span {
	runes := []rune(f.Value)
	at := min(f.Cursor, len(runes))
	before := string(runes[:at])
	if over := widthOf(before) + 1 - width; over > 0 {
		before = ansi.TruncateLeft(before, over+2, c.glyph("…", "~"))
	}
	return []span{plain(before), accent(c.glyph("▏", "_")), plain(string(runes[at:]))}
}

// draw gives a long label, and a hint that does not fit, lines of their own.
func (f *Field) draw(c canvas, lead span, labelWidth int, focused bool) (lines []line) {
	l := lineOf(lead, heading(f.Label+spaces(labelWidth+2-widthOf(f.Label))))
	if labelWidth > c.width/3 {
		lines, l = c.wrap(lead, heading(f.Label)), lineOf(plain("  "))
	}
	indent := l.width()
	switch room := c.width - indent; {
	case !focused:
		l = l.add(plain(c.shorten(f.Value, room)))
	case f.Choice:
		l = l.add(accent("< "), plain(c.shorten(f.Value, room-4)), accent(" >"))
	default:
		l = l.add(f.editing(c, room)...)
	}
	if f.Hint == "" || l.width()+2+widthOf(f.Hint) <= c.width {
		return append(lines, l.add(faint(strings.TrimRight("  "+f.Hint, " "))))
	}
	return slices.Concat(lines, []line{l}, c.wrap(plain(spaces(indent)), faint(f.Hint)))
}

func (d *Dialog) hints() [][2]string {
	switch {
	case len(d.Buttons) > 0:
		return [][2]string{{"tab", "move"}, {"enter", "choose"}, {"up/down", "scroll"}, {"esc", "cancel"}}
	case len(d.Fields) > 0:
		return [][2]string{{"enter", "next"}, {"tab", "next field"}, {"left/right", "change"}, {"esc", "cancel"}}
	}
	return [][2]string{{"j/k", "scroll"}, {"esc", "close"}}
}

// hangingIndent is a line's indentation, with its first column if it has two.
var hangingIndent = regexp.MustCompile(`^ *(\S.{0,15}?  +)?`)

// layout gives the canvas inside the box, the scrolling part and the fixed part below it.
func (d *Dialog) layout(c canvas, snap *state.Snapshot) (inner canvas, text, controls []line) {
	inner = c
	if d.Verbatim {
		inner.hints = state.Hints{}
	}
	inner.width = c.width - 6
	if len(d.Fields)+len(d.Buttons) > 0 {
		inner.width = min(inner.width, 110)
	}
	switch {
	case d.Plan != nil:
		text = planLines(inner, d.Plan)
	case d.Findings != nil:
		text = findingLines(inner, d.Findings, true)
	case d.Detail:
		b := bodyOf(inner, snap)
		text = append([]line{lineOf(heading(b.title))}, b.detail...)
	}
	for _, paragraph := range d.Text {
		if title, ok := strings.CutPrefix(paragraph, "# "); ok {
			text = append(text, lineOf(heading(title)))
		} else if d.Commands && paragraph != "" {
			text = append(text, inner.command(plain("  "), paragraph)...)
		} else {
			lead := hangingIndent.FindString(paragraph)
			text = append(text, inner.wrap(plain(lead), plain(paragraph[len(lead):]))...)
		}
	}
	controls = d.controls(inner)
	if len(text) > 0 && len(controls) > 0 {
		controls = slices.Insert(controls, 0, line{})
	}
	return inner, text, controls
}

func (d *Dialog) controls(c canvas) []line {
	var lines []line
	labelWidth := 0
	for _, field := range d.Fields {
		labelWidth = max(labelWidth, widthOf(field.Label))
	}
	for i, field := range d.Fields {
		lead := plain("  ")
		if i == d.Focus && len(d.Buttons) == 0 {
			lead = accent("> ")
		}
		lines = append(lines, field.draw(c, lead, labelWidth, i == d.Focus)...)
	}
	if d.Error != "" {
		lines = append(lines, c.wrap(bad("! "), bad(d.Error))...)
	}
	var buttons line
	for i, label := range d.Buttons {
		if buttons.width()+len(label)+6 > c.width {
			lines, buttons = append(lines, buttons), line{}
		}
		if i == d.Button {
			buttons = buttons.add(accent("> "), span{"[ " + label + " ]", themes.Badge}, plain(" "))
		} else {
			buttons = buttons.add(plain("  [ " + label + " ] "))
		}
	}
	if len(d.Buttons) > 0 {
		lines = append(lines, buttons)
	}
	return lines
}

// draw also brings Scroll back within the text.
func (d *Dialog) draw(c canvas, snap *state.Snapshot, room int) []line {
	inner, text, controls := d.layout(c, snap)
	note := ""
	visible := max(room-2-len(controls), 1)
	d.Scroll = max(0, min(d.Scroll, len(text)-visible))
	if len(text) > visible {
		note = fmt.Sprintf(" lines %d-%d of %d ", d.Scroll+1, d.Scroll+visible, len(text))
		text = text[d.Scroll : d.Scroll+visible]
	}
	margin, dash, side := plain(spaces((c.width-inner.width-4)/2)), c.glyph("─", "-"), c.glyph("│", "|")
	edge := func(left string, label span, right string) line {
		return lineOf(margin, accent(c.glyph(left, "+")+dash), label, accent(strings.Repeat(dash, inner.width+1-widthOf(label.text))+c.glyph(right, "+")))
	}
	lines := make([]line, max(0, room-2-len(text)-len(controls))/4)
	lines = append(lines, edge("╭", heading(" "+c.cut(d.Title, inner.width-2)+" "), "╮"))
	for _, l := range slices.Concat(text, controls) {
		if d.Commands {
			lines = append(lines, l)
			continue
		}
		lines = append(lines, lineOf(margin, accent(side+" ")).add(c.fit(l, inner.width).spans...).add(accent(" "+side)))
	}
	return append(lines, edge("╰", warn(note), "╯"))
}
