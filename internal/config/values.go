package config

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/ballast-ops/ballast/internal/state"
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

// byteSize is a flag value of at least a megabyte, or zero.
type byteSize int64

func (b *byteSize) String() string {
	return resource.NewQuantity(int64(*b), resource.BinarySI).String()
}
func (b *byteSize) Type() string { return "size" }

func (b *byteSize) Set(text string) error {
	size, err := state.ParseQuantity(strings.TrimSuffix(strings.ReplaceAll(text, " ", ""), "B"))
	if err != nil || !size.IsZero() && (size.CmpInt64(1e6) < 0 || size.CmpInt64(1<<40) > 0) {
		return fmt.Errorf("%q is not a size from 1Mi to 1Ti: write one such as 256Mi, or 0 for none", text)
	}
	*b = byteSize(size.Value())
	return nil
}

// lifetime is a positive duration, which may also be written in days.
type lifetime time.Duration

const day = 24 * time.Hour

func (l *lifetime) Type() string { return "duration" }

func (l *lifetime) String() string {
	if time.Duration(*l)%day == 0 {
		return fmt.Sprintf("%dd", time.Duration(*l)/day)
	}
	return time.Duration(*l).String()
}

func (l *lifetime) Set(text string) error {
	duration, err := time.ParseDuration(text)
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		var days int64
		days, err = strconv.ParseInt(number, 10, 16)
		duration = time.Duration(days) * day
	}
	if err != nil || duration <= 0 {
		return fmt.Errorf("%q is not a length of time: write one such as 12h or 7d", text)
	}
	*l = lifetime(duration)
	return nil
}

// timeout is a duration from a second to ten minutes.
type timeout time.Duration

func (t *timeout) String() string { return time.Duration(*t).String() }
func (*timeout) Type() string     { return "duration" }

func (t *timeout) Set(text string) error {
	value, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || value < time.Second || value > 10*time.Minute {
		return fmt.Errorf("%q is not a timeout: write one from 1s to 10m, such as 30s", text)
	}
	*t = timeout(value)
	return nil
}
