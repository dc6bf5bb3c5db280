package config

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/ballast-ops/ballast/internal/state"
)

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
