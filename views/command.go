package views

import (
	"regexp"
	"strings"

	"github.com/charmbracelet/x/ansi"
)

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
