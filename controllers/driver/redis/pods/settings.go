package pods

import (
	"strconv"
	"strings"
)

// settings are a server's configuration directives. The last of each name wins.
type settings map[string]string

const maxIncludeDepth = 4

func (s settings) readFile(name string, read func(string) string, depth int) {
	for line := range strings.Lines(read(name)) {
		fields := strings.Fields(line)
		if len(fields) < 2 || strings.HasPrefix(fields[0], "#") {
			continue
		}
		value := unquote(strings.TrimSpace(strings.TrimSpace(line)[len(fields[0]):]))
		if directive := strings.ToLower(fields[0]); directive != "include" {
			s[directive] = value
		} else if depth < maxIncludeDepth {
			s.readFile(value, read, depth+1)
		}
	}
}

func unquote(value string) string {
	if len(value) >= 2 && value[0] == '\'' && value[len(value)-1] == '\'' {
		return strings.ReplaceAll(value[1:len(value)-1], `\'`, `'`)
	}
	if plain, err := strconv.Unquote(value); err == nil && value[0] == '"' {
		return plain
	}
	return value
}
