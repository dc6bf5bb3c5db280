package yamlfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/ballast-ops/ballast/internal/state"
)

var unmarshaler = reflect.TypeFor[json.Unmarshaler]()

// Skip is the type of a field that Decode allows and leaves unread.
type Skip struct{}

// Decode fills a struct that has json tags, as Kubernetes types do. An unknown field is an error.
// Any scalar is taken, as written, where a string is expected: `value: 50` means "50".
func Decode(node *yaml.Node, into any) error { return decode(node, reflect.ValueOf(into).Elem()) }

func decode(node *yaml.Node, into reflect.Value) error {
	if node.Tag == "!!null" || into.Type() == reflect.TypeFor[Skip]() {
		return nil
	}
	if into.Addr().Type().Implements(unmarshaler) {
		return decodeAsJSON(node, into.Addr().Interface().(json.Unmarshaler))
	}
	switch into.Kind() {
	case reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		return decode(node, into.Elem())
	case reflect.Struct:
		fields := fieldsOf(into)
		return Each(node, func(key string, value *yaml.Node) error {
			if field, known := fields[key]; known {
				return decode(value, field)
			}
			return Unknown(key, slices.Sorted(maps.Keys(fields)))
		})
	case reflect.Map:
		into.Set(reflect.MakeMap(into.Type()))
		return Each(node, func(key string, value *yaml.Node) error {
			item := reflect.New(into.Type().Elem()).Elem()
			err := decode(value, item)
			into.SetMapIndex(reflect.ValueOf(key).Convert(into.Type().Key()), item)
			return err
		})
	case reflect.Slice:
		return decodeList(node, into)
	}
	return decodeScalar(node, into)
}

func decodeList(node *yaml.Node, into reflect.Value) error {
	if node.Kind != yaml.SequenceNode {
		return errors.New("expected a list, as in [a, b]")
	}
	into.Set(reflect.MakeSlice(into.Type(), len(node.Content), len(node.Content)))
	for i, item := range node.Content {
		if err := decode(item, into.Index(i)); err != nil {
			return Within(fmt.Sprintf("[%d]", i), item.Line, err)
		}
	}
	return nil
}

func decodeScalar(node *yaml.Node, into reflect.Value) error {
	if node.Kind != yaml.ScalarNode {
		return errors.New("expected a single value")
	}
	if into.Kind() == reflect.String {
		into.SetString(node.Value)
		return nil
	}
	// A quoted number or boolean means the same as a plain one.
	plain := yaml.Node{Kind: yaml.ScalarNode, Value: node.Value}
	fraction := plain.ShortTag() == "!!float" && !into.CanFloat()
	if err := plain.Decode(into.Addr().Interface()); err != nil || fraction {
		if into.Kind() == reflect.Bool {
			return fmt.Errorf("%q is not true or false", node.Value)
		}
		return fmt.Errorf("%q is not a whole number in range", node.Value)
	}
	return nil
}

func decodeAsJSON(node *yaml.Node, into json.Unmarshaler) error {
	value, err := plainValue(node)
	if err != nil {
		return err
	}
	text, err := json.Marshal(value)
	if err != nil {
		return errors.New("it holds a number that JSON cannot")
	}
	if _, isQuantity := into.(*resource.Quantity); isQuantity {
		// YAML has read an unquoted 1e-999 as zero.
		if _, err := state.ParseQuantity(strings.TrimSpace(node.Value)); err != nil {
			return err
		}
	}
	return into.UnmarshalJSON(text)
}

// plainValue is Node.Decode in linear time, and with errors that repeat no value.
func plainValue(node *yaml.Node) (value any, err error) {
	switch node.Kind {
	case yaml.MappingNode:
		fields := map[string]any{}
		return fields, Each(node, func(key string, value *yaml.Node) (err error) {
			fields[key], err = plainValue(value)
			return err
		})
	case yaml.SequenceNode:
		items := make([]any, len(node.Content))
		for i := 0; i < len(items) && err == nil; i++ {
			items[i], err = plainValue(node.Content[i])
		}
		return items, err
	}
	if node.Decode(&value) != nil {
		return nil, errors.New("the value is not what its tag says; drop the tag")
	}
	return value, nil
}

func fieldsOf(value reflect.Value) map[string]reflect.Value {
	fields := map[string]reflect.Value{}
	for i := range value.NumField() {
		field := value.Type().Field(i)
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" && field.Anonymous && field.Type.Kind() == reflect.Struct {
			maps.Copy(fields, fieldsOf(value.Field(i)))
		} else if name != "" && name != "-" {
			fields[name] = value.Field(i)
		}
	}
	return fields
}

// Nearest gives the known name that is fewest edits away, or "" if that is more than most.
func Nearest(name string, known []string, most int) string {
	best, bestDistance := "", most+1
	for _, candidate := range known {
		if d := levenshtein.ComputeDistance(strings.ToLower(name[:min(len(name), 256)]), strings.ToLower(candidate)); d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	return best
}

// Unknown words the error for a name that is not among known, and suggests the nearest.
func Unknown(name string, known []string) error {
	if best := Nearest(name, known, min(len(name), 64)/3+1); best != "" {
		return fmt.Errorf("unknown name; did you mean %q?", best)
	}
	return fmt.Errorf("unknown name; use one of %s", strings.Join(known, ", "))
}
