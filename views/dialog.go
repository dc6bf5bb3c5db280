package views

import (
	"fmt"
	"slices"
	"strings"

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

	Fields  []Field
	Buttons []string
	// Focus is the field that gets what is typed, and Button the button that Enter presses.
	Focus, Button int
	Error         string
}

func (f *Field) editing(c canvas) []span {
	runes := []rune(f.Value)
	at := min(f.Cursor, len(runes))
	return []span{plain(string(runes[:at])), accent(c.glyph("▏", "_")), plain(string(runes[at:]))}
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

// layout gives the canvas inside the box, the scrolling part and the fixed part below it.
func (d *Dialog) layout(c canvas, snap *state.Snapshot) (inner canvas, text, controls []line) {
	inner = c
	if inner.width = c.width - 6; len(d.Fields)+len(d.Buttons) > 0 {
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
		} else {
			rest := strings.TrimLeft(paragraph, " ")
			text = append(text, inner.wrap(plain(spaces(len(paragraph)-len(rest))), plain(rest))...)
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
		l, value := lineOf(plain("  ")), []span{plain(field.Value)}
		if i == d.Focus {
			if value = field.editing(c); field.Choice {
				value = []span{accent("< "), plain(field.Value), accent(" >")}
			}
			if len(d.Buttons) == 0 {
				l = lineOf(accent("> "))
			}
		}
		lines = append(lines, l.add(heading(field.Label+spaces(labelWidth+2-widthOf(field.Label)))).add(value...).add(faint("  "+field.Hint)))
	}
	if d.Error != "" {
		lines = append(lines, c.wrap(bad("! "), bad(d.Error))...)
	}
	var buttons line
	for i, label := range d.Buttons {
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
		lines = append(lines, lineOf(margin, accent(side+" ")).add(c.fit(l, inner.width).spans...).add(accent(" "+side)))
	}
	return append(lines, edge("╰", warn(note), "╯"))
}
