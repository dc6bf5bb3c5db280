package state

import (
	"regexp"
	"strings"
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
