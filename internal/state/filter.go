package state

import (
	"encoding/binary"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"
)

// matcher reads a filter as k9s does: a regular expression that ignores case, inverted by a
// leading "!". Words must all match. A half-typed expression matches as plain text.
func matcher(filter string) func(lowerText string) bool {
	filter, inverse := strings.CutPrefix(filter, "!")
	var tests []func(string) bool
	for _, word := range strings.Fields(filter) {
		tests = append(tests, wordMatcher(word))
	}
	if len(tests) == 0 {
		return func(string) bool { return true }
	}
	return func(text string) bool {
		for _, test := range tests {
			if !test(text) {
				return inverse
			}
		}
		return !inverse
	}
}

func wordMatcher(word string) func(string) bool {
	if word != regexp.QuoteMeta(word) {
		// The text is lower case, and a pattern that need not fold case is much faster.
		source := strings.ToLower(word)
		if strings.Contains(word, `\`) {
			source = "(?i)" + word
		}
		if pattern, err := compileDFA(source); err == nil {
			return pattern.matches
		}
	}
	word = strings.ToLower(word)
	return func(text string) bool { return strings.Contains(text, word) }
}

// A table entry is the number of the next state, or one of these.
const (
	notComputed = iota
	matched
	// tooMany stands for a state that the table has no room for.
	tooMany
	firstState
)

// maxStates bounds the table at 4 MiB.
const maxStates = 1 << 14

// dfa answers as Regexp.MatchString does, with one table lookup for each byte. Package regexp
// follows every alternative at every byte, which over 100,000 rows is too slow for a keystroke.
// The table is filled as texts need it, so a dfa is for one goroutine.
type dfa struct {
	// fallback is for text outside ASCII, and for a pattern that needs too many states.
	fallback *regexp.Regexp
	program  *syntax.Prog
	// next is by state and byte. Its last column is for the end of the text.
	next    [][utf8.RuneSelf + 1]uint16
	states  []dfaState
	numbers map[string]uint16
}

// dfaState is where the regular expression's program stands between two bytes.
type dfaState struct {
	threads []uint32
	// previous is a character of the same sort as the last one, for ^ and \b.
	previous rune
}

func compileDFA(source string) (*dfa, error) {
	fallback, err := regexp.Compile(source)
	if err != nil {
		return nil, err
	}
	tree, _ := syntax.Parse(source, syntax.Perl) // regexp.Compile has just done both
	program, _ := syntax.Compile(tree.Simplify())
	d := &dfa{fallback: fallback, program: program, numbers: map[string]uint16{}}
	d.next, d.states = make([][utf8.RuneSelf + 1]uint16, firstState), make([]dfaState, firstState)
	d.number(dfaState{previous: -1})
	return d, nil
}

func (d *dfa) matches(text string) bool {
	at := uint16(firstState)
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			return d.fallback.MatchString(text)
		}
		next := d.next[at][text[i]]
		if next == notComputed {
			next = d.step(d.states[at], rune(text[i]))
			d.next[at][text[i]] = next
		}
		if next < firstState {
			return next == matched || d.fallback.MatchString(text)
		}
		at = next
	}
	if d.next[at][utf8.RuneSelf] == notComputed {
		end := d.step(d.states[at], -1)
		d.next[at][utf8.RuneSelf] = end
	}
	return d.next[at][utf8.RuneSelf] == matched
}

// step runs every thread over one character, or over the end of the text for -1.
func (d *dfa) step(from dfaState, char rune) uint16 {
	holds, seen := syntax.EmptyOpContext(from.previous, char), make([]bool, len(d.program.Inst))
	to := dfaState{previous: ' '}
	// A match may begin anywhere, so each step starts a new thread.
	for todo := append(slices.Clone(from.threads), uint32(d.program.Start)); len(todo) > 0; todo = todo[1:] {
		if seen[todo[0]] {
			continue
		}
		seen[todo[0]] = true
		switch inst := &d.program.Inst[todo[0]]; inst.Op {
		case syntax.InstMatch:
			return matched
		case syntax.InstAlt, syntax.InstAltMatch:
			todo = append(todo, inst.Out, inst.Arg)
		case syntax.InstCapture, syntax.InstNop:
			todo = append(todo, inst.Out)
		case syntax.InstEmptyWidth:
			if syntax.EmptyOp(inst.Arg)&^holds == 0 {
				todo = append(todo, inst.Out)
			}
		case syntax.InstRune, syntax.InstRune1, syntax.InstRuneAny, syntax.InstRuneAnyNotNL:
			if inst.MatchRune(char) {
				to.threads = append(to.threads, inst.Out)
			}
		}
	}
	if char == '\n' {
		to.previous = '\n'
	} else if syntax.IsWordChar(char) {
		to.previous = 'a'
	}
	slices.Sort(to.threads)
	to.threads = slices.Compact(to.threads)
	return d.number(to)
}

func (d *dfa) number(s dfaState) uint16 {
	key := binary.AppendVarint(nil, int64(s.previous))
	for _, thread := range s.threads {
		key = binary.AppendUvarint(key, uint64(thread))
	}
	if number, known := d.numbers[string(key)]; known {
		return number
	}
	if len(d.states) == maxStates {
		return tooMany
	}
	number := uint16(len(d.states))
	d.numbers[string(key)] = number
	d.states, d.next = append(d.states, s), append(d.next, [utf8.RuneSelf + 1]uint16{})
	return number
}
