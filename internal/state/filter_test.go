package state

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
)

// plainMatch is the filter's definition, on package regexp alone.
func plainMatch(word, text string) bool {
	source := strings.ToLower(word)
	if strings.Contains(word, `\`) {
		source = "(?i)" + word
	}
	if pattern, err := regexp.Compile(source); err == nil {
		return pattern.MatchString(text)
	}
	return strings.Contains(text, strings.ToLower(word))
}

func pick(random *rand.Rand, options ...string) string { return options[random.IntN(len(options))] }

func randomPattern(random *rand.Rand, depth int) (pattern string) {
	for range 1 + random.IntN(4) {
		if depth > 0 && random.IntN(4) == 0 {
			pattern += pick(random, "(", "(?:", "(?m:", "(?s:") + randomPattern(random, depth-1) + "|" + randomPattern(random, depth-1) + ")"
		} else {
			pattern += pick(random, "a", "B", "k", "s", "0", "1", "-", "é", ".", ".", "[ab]", "[^a0]", "[0-9]", "^", "$",
				`\d`, `\W`, `\s`, `\b`, `\B`, `\A`, `\z`, `\pL`, `\x{212A}`, `\x{17F}`, `[^\x00-\x{10FFFF}]`, "()")
		}
		pattern += pick(random, "", "", "", "", "*", "+", "?", "*?", "{2}", "{0,3}")
	}
	return pattern
}

func TestAFilterMatchesAsPackageRegexpDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	outcomes := map[bool]int{}
	for range 3000 {
		word := randomPattern(random, 2)
		if runes := []rune(word); random.IntN(4) == 0 {
			word = string(runes[:1+random.IntN(len(runes))]) // half typed
		}
		matches := wordMatcher(word)
		for range 20 {
			text := ""
			for range random.IntN(10) {
				text += pick(random, "a", "a", "b", "b", "k", "s", "0", "0", "1", "1", "-", "-", "_", " ", " ", "\n", pick(random, "(", "é", "ſ", "\xff"))
			}
			want := plainMatch(word, text)
			outcomes[want]++
			if matches(text) != want {
				t.Fatalf("%q on %q: want %v", word, text, want)
			}
		}
	}
	if min(outcomes[true], outcomes[false]) < 10_000 {
		t.Errorf("the cases are one-sided: %v", outcomes)
	}
}

func TestAPatternWithTooManyStatesIsStillRight(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	d, err := compileDFA("a.{20}b$")
	if err != nil {
		t.Fatal(err)
	}
	for range 2000 {
		text := ""
		for range 40 {
			text += pick(random, "a", "b")
		}
		if want := text[18] == 'a' && text[39] == 'b'; d.matches(text) != want {
			t.Fatalf("%s: want %v", text, want)
		}
	}
	if len(d.states) != maxStates {
		t.Errorf("the table has %d states, and was meant to be full", len(d.states))
	}
}

// BenchmarkFilter is one keystroke among 100,000 pods.
func BenchmarkFilter(b *testing.B) {
	index := newIndex[Role](func() {})
	for i := range 100_000 {
		workload, role := fmt.Sprintf("db%05d", i/3), []string{"leader", "follower", "follower"}[i%3]
		pod := fmt.Sprint(workload, "-", i%3)
		index.Put(Role{UID: pod, Pod: pod, Namespace: "load", Workload: workload, Role: role, Status: "Running", Node: fmt.Sprint("node-", i%997)})
	}
	for _, filter := range []string{
		"d", "leader", "db.*1-[01]", "leader|paused|crash", "^db0[0-4]", `\d+-\d$`, `\bnode-9\b`, ".*", ".*z", "[a-z]+[0-9]+$", "(.*)*(.*)*x",
		`\w+\s\w+\s\d`, "[0-4].{12}x", "[0-4a-m].{30}x", "(0|1.|2..|3...|4....|5.....).{25}x", "db.*$ load.*$ run.*$",
	} {
		b.Run(filter, func(b *testing.B) {
			for b.Loop() {
				index.Page(Cursor{}, 40, "")
				index.Page(Cursor{}, 40, filter)
			}
		})
	}
}
