package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// Choice makes a flag value that takes one of a few words. The first is the default.
func Choice(value *string, allowed ...string) pflag.Value {
	*value = allowed[0]
	return &choice{value, allowed}
}

// Allowed lists the words that a flag takes, or is nil where it takes any.
func Allowed(value pflag.Value) []string {
	switch value := value.(type) {
	case *choice:
		return value.allowed
	case *choices:
		return value.allowed
	}
	return nil
}

type choice struct {
	value   *string
	allowed []string
}

func (c *choice) String() string { return *c.value }
func (c *choice) Type() string   { return "string" }

func (c *choice) Set(value string) error {
	if err := oneOf(value, c.allowed); err != nil {
		return err
	}
	*c.value = value
	return nil
}

// choices is a comma-separated list. A stronger source replaces it whole, and "none" empties it.
type choices struct {
	values  *[]string
	allowed []string
}

func (c *choices) String() string { return strings.Join(*c.values, ",") }
func (c *choices) Type() string   { return "list" }

func (c *choices) Set(list string) error {
	values := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
	if list == "none" {
		values = nil
	}
	for _, value := range values {
		if err := oneOf(value, c.allowed); err != nil {
			return err
		}
	}
	*c.values = values
	return nil
}

func oneOf(value string, allowed []string) error {
	if !slices.Contains(allowed, value) {
		return fmt.Errorf("%q is not one of %s", value, strings.Join(allowed, ", "))
	}
	return nil
}
