// Package views turns a snapshot and a size into text. It keeps no state.
package views

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

// span is text in one tone. Styles are added only after a line has been cut to size.
type span struct {
	text string
	tone themes.Tone
}

// line is one row of the screen.
type line struct {
	spans    []span
	selected bool
}

func plain(text string) span   { return span{text, themes.Plain} }
func faint(text string) span   { return span{text, themes.Faint} }
func heading(text string) span { return span{text, themes.Heading} }
func accent(text string) span  { return span{text, themes.Accent} }
func good(text string) span    { return span{text, themes.Good} }
func warn(text string) span    { return span{text, themes.Warn} }
func bad(text string) span     { return span{text, themes.Bad} }

func lineOf(spans ...span) line { return line{spans: spans} }

func (l line) add(spans ...span) line {
	l.spans = append(l.spans[:len(l.spans):len(l.spans)], spans...)
	return l
}

func (l line) width() (total int) {
	for _, s := range l.spans {
		total += widthOf(s.text)
	}
	return total
}

func isASCII(text string) bool {
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

func widthOf(text string) int {
	if isASCII(text) {
		return len(text)
	}
	return ansi.StringWidth(text)
}

func spaces(n int) string { return strings.Repeat(" ", max(n, 0)) }

// canvas is what every view draws with.
type canvas struct {
	theme *themes.Theme
	width int
	now   time.Time
	// keyOf gives the key that is bound to an action.
	keyOf func(action string) string
	hints state.Hints
}

// glyph chooses between a Unicode mark and its ASCII stand-in.
func (c canvas) glyph(unicode, ascii string) string {
	if c.theme.Unicode {
		return unicode
	}
	return ascii
}

// cut shortens text to width, and marks that it did.
func (c canvas) cut(text string, width int) string {
	if widthOf(text) <= width {
		return text
	}
	return ansi.Truncate(text, max(width, 0), c.glyph("…", "~"))
}

// shorten keeps the end of a name, which tells db-0 from db-1. Text that ends in no long word is cut.
func (c canvas) shorten(text string, width int) string {
	const kept = 5
	if widthOf(text) <= width || width < 2*kept || widthOf(text[strings.LastIndexAny(text, " ,")+1:]) < 3*kept {
		return c.cut(text, width)
	}
	end := ansi.TruncateLeft(text, widthOf(text)-kept, "")
	return c.cut(text, width-widthOf(end)) + end
}

// fit cuts or pads a line to exactly width.
func (c canvas) fit(l line, width int) line {
	fitted := line{selected: l.selected, spans: make([]span, 0, len(l.spans)+1)}
	for _, s := range l.spans {
		if width <= 0 {
			break
		}
		s.text = c.cut(s.text, width)
		width -= widthOf(s.text)
		fitted.spans = append(fitted.spans, s)
	}
	fitted.spans = append(fitted.spans, plain(spaces(width)))
	return fitted
}

// draw is the only place where text becomes terminal output, so it is the last guard against
// control characters too.
func (c canvas) draw(l line) string {
	safe := line{selected: l.selected, spans: make([]span, len(l.spans))}
	for i, s := range l.spans {
		safe.spans[i] = span{c.drawable(s.text), s.tone}
	}
	spans := c.fit(safe, c.width).spans
	if !l.selected {
		spans = spans[:len(spans)-1]
	}
	var out strings.Builder
	for _, s := range spans {
		out.WriteString(c.theme.Paint(s.text, s.tone, l.selected))
	}
	return strings.TrimRight(out.String(), " ")
}

func (c canvas) drawable(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return text
	}
	var out strings.Builder
	for _, r := range text {
		switch character := string(r); {
		case r >= ' ' && r <= '~', c.theme.Unicode && state.Sanitize(character) == character:
			out.WriteRune(r)
		default:
			out.WriteString(strings.Repeat("?", max(1, ansi.StringWidth(character))))
		}
	}
	return out.String()
}

// spread puts left and right on one line. Left gives way.
func (c canvas) spread(left, right line) line {
	return c.fit(left, c.width-right.width()-1).add(plain(" ")).add(right.spans...)
}

// rule draws a horizontal line with a title.
func (c canvas) rule(title string) line {
	dash := c.glyph("─", "-")
	l := lineOf(faint(" " + dash))
	if title != "" {
		l = l.add(heading(" " + c.shorten(title, c.width-8) + " "))
	}
	return l.add(faint(strings.Repeat(dash, max(0, c.width-l.width()-1))))
}

// wrap completes the commands in a message and breaks it into lines. The first begins with lead,
// and the rest line up under it.
func (c canvas) wrap(lead span, text span) []line {
	var lines []line
	indent := widthOf(lead.text)
	for part := range strings.SplitSeq(wrapWords(c.hints.Text(text.text), max(c.width-indent-1, 10)), "\n") {
		lines = append(lines, lineOf(lead, span{part, text.tone}))
		lead = plain(spaces(indent))
	}
	return lines
}

// wrapWords breaks at spaces only, so that names and flags stay whole.
func wrapWords(text string, width int) string {
	if widthOf(text) <= width {
		return text
	}
	var out strings.Builder
	used := 0
	for _, word := range strings.Fields(text) {
		if used > 0 && used+1+widthOf(word) > width {
			out.WriteByte('\n')
			used = 0
		} else if used > 0 {
			out.WriteByte(' ')
			used++
		}
		out.WriteString(word)
		used += widthOf(word)
	}
	return ansi.Hardwrap(out.String(), width, true)
}

// bar draws done out of total.
func (c canvas) bar(done, total int64, width int, tone themes.Tone) []span {
	filled := 0
	if total > 0 {
		filled = int(float64(max(0, min(done, total))) / float64(total) * float64(width))
	}
	return []span{{strings.Repeat(c.glyph("█", "#"), filled), tone}, faint(strings.Repeat(c.glyph("░", "."), width-filled))}
}

// age is coarse, because each change of a cell sends its whole line again.
func (c canvas) age(since time.Time) string {
	elapsed := c.now.Sub(since)
	switch {
	case since.IsZero():
		return "-"
	case elapsed < time.Minute:
		return "<1m"
	}
	return state.FormatDuration(elapsed.Truncate(time.Minute))
}

func orDash(text string) string { return cmp.Or(text, "-") }

func ratio(have, want int) span {
	text := fmt.Sprintf("%d/%d", have, want)
	if have < want {
		return warn(text)
	}
	return plain(text)
}

var shellWord = regexp.MustCompile(`(?:\\.|'[^']*'|\S)+`)

// command breaks a line for a shell with backslashes, so that it is still one command when pasted.
// A part that had lost its --context would go to whichever cluster that shell points at.
func (c canvas) command(lead span, text string) []line {
	indent, room := spaces(widthOf(lead.text)), c.width-2
	var lines []line
	l, empty := lineOf(lead), true
	for _, word := range shellWord.FindAllString(text, -1) {
		if !empty && l.width()+1+widthOf(word) > room {
			lines, l = append(lines, l.add(faint(` \`))), lineOf(plain(indent))
		} else if !empty {
			l = l.add(plain(" "))
		}
		// A word longer than a line goes on at the very start of the next.
		for l.width()+widthOf(word) > room && !strings.Contains(word, "'") {
			head := ansi.Truncate(word, room-l.width(), "")
			lines, l, word = append(lines, l.add(accent(head), faint(`\`))), line{}, word[len(head):]
		}
		l, empty = l.add(accent(word)), false
	}
	return append(lines, l)
}
