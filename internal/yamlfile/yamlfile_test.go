package yamlfile

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"
)

type sample struct {
	Name  string            `json:"name"`
	Count int               `json:"count"`
	Tags  map[string]string `json:"tags"`
}

func read(text string) (string, error) {
	documents, err := Documents([]byte(text))
	var all []sample
	for _, document := range documents {
		var s sample
		if err == nil {
			err = Decode(document, &s)
		}
		all = append(all, s)
	}
	return fmt.Sprint(all), err
}

func TestSpellingsOfOneFileReadTheSame(t *testing.T) {
	clean := "name: \"1.10\"\ncount: 3\ntags: {on: \"yes\"}\n"
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(clean)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, text := range []string{
		clean, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), string(wide), "# note\n---\n" + clean + "---\n# nothing\n",
		"name: 1.10\ncount: '3'\ntags: {on: yes}", "{\n\t\"name\": \"1.10\",\n\t\"count\": 3,\n\t\"tags\": {\"on\": \"yes\"}\n}",
		"<<: {name: other, count: 3}\nname: 1.10\ntags: {on: yes}",
	} {
		if got, err := read(text); err != nil || got != "[{1.10 3 map[on:yes]}]" {
			t.Errorf("%q: got %s, %v", text, got, err)
		}
	}
}

func TestErrorsGiveThePlaceAndTheCause(t *testing.T) {
	bomb := "a0: &a0 [x,x,x,x,x,x,x,x,x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	for text, want := range map[string]string{
		"name: a\ncuont: 1": `line 2: cuont: unknown name; did you mean "count"?`, "name: a\nname: b": `line 2: "name" is given on line 1 too`,
		"count: many": "line 1: count:", "tags:\n  a: [b]": "line 2: tags.a: expected a single value", "name: [": "not valid YAML", "&a [*a]": "deeper than",
		bomb: "expands to more than", strings.Repeat("[", 200) + strings.Repeat("]", 200): "deeper than",
	} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30q: got %v, want %q", text, err, want)
		}
	}
	if _, err := ReadAll(strings.NewReader(strings.Repeat("#", maxBytes+1))); err == nil {
		t.Error("a file past the limit was read")
	}
}

func TestAPasswordThatYAMLWouldMisreadIsRefusedAndNotRepeated(t *testing.T) {
	for _, password := range []string{"!hunter2", "!hunter2 more", "!!hunter2", "&hunter2", "#hunter2", "*hunter2"} {
		_, err := read("tags:\n  password: " + password + "\nname: a\n")
		if got := fmt.Sprint(err); !strings.Contains(got, "in quotes") || strings.Contains(got, "hunter2") {
			t.Errorf("%s: got %s", password, got)
		}
	}
	for password, want := range map[string]string{`"!a"`: "!a", "!!str 12": "12", "&shared a": "a", "# none": "", "\"a\ufeffb\"": "a\ufeffb"} {
		if got, err := read("tags:\n  password: " + password + "\n"); err != nil || got != "[{ 0 map[password:"+want+"]}]" {
			t.Errorf("%s: got %q, %v", password, got, err)
		}
	}
}

func TestAPasswordThatYAMLWouldReadAsAKeyIsRefusedAndNotRepeated(t *testing.T) {
	for _, pair := range []string{"password:hunter2", "password hunter2", "password=hunter2", "requirepass:hunter2", "password: a,hunter2"} {
		for _, text := range []string{"{" + pair + "}", "tags: {" + pair + "}"} {
			if _, err := read(text); err == nil || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s: got %v", text, err)
			}
		}
	}
}
