package yamlfile

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// budget is what a file may still expand to.
type budget struct{ nodes, text int }

func expand(node *yaml.Node, depth int, left *budget) (*yaml.Node, error) {
	left.nodes--
	left.text -= len(node.Value)
	if left.text < 0 {
		return nil, fmt.Errorf("line %d: it expands to more than %d MiB; use fewer aliases", node.Line, maxText>>20)
	}
	if left.nodes < 0 {
		return nil, fmt.Errorf("line %d: it expands to more than %d values; use fewer aliases", node.Line, maxNodes)
	}
	if depth > maxDepth {
		return nil, fmt.Errorf("line %d: it nests deeper than %d levels", node.Line, maxDepth)
	}
	if node.Kind == yaml.AliasNode {
		return expand(node.Alias, depth+1, left)
	}
	expanded := *node
	expanded.Content = make([]*yaml.Node, len(node.Content))
	for i, child := range node.Content {
		var err error
		if expanded.Content[i], err = expand(child, depth+1, left); err != nil {
			return nil, err
		}
	}
	if node.Kind == yaml.MappingNode {
		return &expanded, merge(&expanded)
	}
	return &expanded, nil
}

// merge refuses a repeated key, and copies in what "<<" names unless the mapping has it already.
func merge(mapping *yaml.Node) error {
	var own, sources []*yaml.Node
	lines := map[string]int{}
	for i := 0; i < len(mapping.Content); i += 2 {
		key, value := mapping.Content[i], mapping.Content[i+1]
		if err := checkUnquoted(key, value); err != nil {
			return err
		}
		if err := checkPasswordInKey(mapping, i); err != nil {
			return err
		}
		switch first, repeated := lines[key.Value]; {
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			sources = append(sources, value.Content...)
		case key.Tag == "!!merge":
			sources = append(sources, value)
		case repeated:
			return fmt.Errorf("line %d: %q is given on line %d too; keep one, or put --- between documents", key.Line, key.Value, first)
		default:
			lines[key.Value], own = key.Line, append(own, key, value)
		}
	}
	for _, source := range sources {
		if source.Kind != yaml.MappingNode {
			return fmt.Errorf("line %d: << needs a mapping", source.Line)
		}
		for i := 0; i < len(source.Content); i += 2 {
			if key := source.Content[i]; lines[key.Value] == 0 {
				lines[key.Value], own = key.Line, append(own, key, source.Content[i+1])
			}
		}
	}
	mapping.Content = own
	return nil
}

var passwordKey = regexp.MustCompile(`(?i)pass(word|wd)?$|masterauth$`)

// checkUnquoted refuses text that YAML takes for a tag, an anchor or a comment, which would
// silently leave a password empty. The error does not repeat the text.
func checkUnquoted(key, value *yaml.Node) error {
	if value.Kind != yaml.ScalarNode {
		return nil
	}
	var sign string
	switch isPassword := passwordKey.MatchString(key.Value); {
	case value.Style&yaml.TaggedStyle != 0 && (!strings.HasPrefix(value.Tag, "!!") || isPassword && value.Value == ""):
		sign = "!"
	case isPassword && value.Value == "" && value.Tag == "!!null" && value.Anchor != "":
		sign = "&"
	case isPassword && value.Value == "" && value.Tag == "!!null" && unspacedComment.MatchString(key.LineComment+value.LineComment):
		sign = "#"
	default:
		return nil
	}
	return fmt.Errorf("line %d: the value of %q begins with %s, so YAML does not read it as text; put it in quotes", key.Line, key.Value, sign)
}

var unspacedComment = regexp.MustCompile(`^#\S`)

var gluedPassword = regexp.MustCompile(`(?i)^([\w.-]*passw(?:or)?d|requirepass|masterauth)[\s:=]`)

// checkPasswordInKey refuses a typing error that makes a key of a password, or of its end. Errors repeat keys.
func checkPasswordInKey(mapping *yaml.Node, at int) error {
	key, value := mapping.Content[at], mapping.Content[at+1]
	if match := gluedPassword.FindStringSubmatch(key.Value); match != nil {
		return fmt.Errorf("line %d: put a colon and a space between %q and its value", key.Line, match[1])
	}
	if at > 0 && mapping.Style&yaml.FlowStyle != 0 && value.Tag == "!!null" && value.Value == "" {
		if before := mapping.Content[at-2]; passwordKey.MatchString(before.Value) && mapping.Content[at-1].Style == 0 {
			return fmt.Errorf("line %d: a comma ends the value of %q; put it in quotes", before.Line, before.Value)
		}
	}
	return nil
}

// maxAliased is what aliases may add to a file that another parser reads.
const maxAliased = 16 << 20

// CheckAliases refuses text whose aliases would exhaust the memory of a parser with no such limit.
// Any other fault is left for that parser to report.
func CheckAliases(text []byte) error {
	var document yaml.Node
	if !bytes.ContainsRune(text, '*') || yaml.Unmarshal(text, &document) != nil {
		return nil //nolint:nilerr // see above
	}
	if limit := len(text) + maxAliased; expandedSize(&document, limit, map[*yaml.Node]int{}) > limit {
		return fmt.Errorf("it expands to more than %d MiB; use fewer aliases", limit>>20)
	}
	return nil
}

// expandedSize stops counting past limit. anchors holds the size of each anchor that has ended.
func expandedSize(node *yaml.Node, limit int, anchors map[*yaml.Node]int) int {
	size := 1 + len(node.Value) + anchors[node.Alias]
	for _, child := range node.Content {
		size = min(size+expandedSize(child, limit, anchors), limit+1)
	}
	if node.Anchor != "" {
		anchors[node] = size
	}
	return size
}
