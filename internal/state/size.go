package state

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	mebibyte = 1 << 20
	gibibyte = 1 << 30
	// largestSize leaves room to add sizes up without overflow.
	largestSize = 1 << 56
)

var sizeSpelling = regexp.MustCompile(`^(\d+(?:\.\d+)?)\s*([A-Za-z]*|%)$`)

// Size is a volume's size as a user gives it: 200Gi, +50Gi or +20%.
type Size struct {
	text     string
	relative bool
	percent  float64
	amount   resource.Quantity
}

// ParseSize reads a size. Kubernetes would also take 100 and 100m, which nobody means for a disk.
func ParseSize(text string) (Size, error) {
	rest, relative := strings.CutPrefix(strings.TrimSpace(text), "+")
	sign := ""
	if relative {
		sign = "+"
	}
	if strings.HasPrefix(rest, "-") {
		return Size{}, fmt.Errorf("%q is negative, and a volume can only grow: write a size such as 200Gi or +50Gi", text)
	}
	parts := sizeSpelling.FindStringSubmatch(rest)
	if parts == nil {
		return Size{}, notASize(text)
	}
	digits, unit := parts[1], parts[2]
	number, _ := strconv.ParseFloat(digits, 64) // too many digits give infinity, which is refused below
	switch {
	case number == 0:
		return Size{}, fmt.Errorf("%q is zero: write a size such as 200Gi or +50Gi", text)
	case unit == "%" && !relative:
		return Size{}, fmt.Errorf("%q is not a size: write +%s%% to grow by that much", text, digits)
	case unit == "%" && number <= 10000:
		return Size{text: "+" + strconv.FormatFloat(number, 'f', -1, 64) + "%", relative: true, percent: number}, nil
	case unit == "%":
		return Size{}, fmt.Errorf("%q is too large: write the size that you want, such as 200Gi", text)
	case unit == "" && number < mebibyte:
		return Size{}, fmt.Errorf("%q has no unit, so it would mean bytes: write %s%sGi", text, sign, digits)
	case unit == "m":
		return Size{}, fmt.Errorf("%q would mean thousandths of a byte: write %s%sMi", text, sign, digits)
	}
	amount, err := ParseQuantity(rest)
	switch {
	case err != nil:
		return Size{}, respell(text, sign+digits, unit)
	case amount.CmpInt64(mebibyte) < 0:
		return Size{}, fmt.Errorf("%q is less than 1Mi: write a size such as %s%sGi", text, sign, digits)
	case amount.CmpInt64(largestSize) > 0:
		return Size{}, fmt.Errorf("%q is larger than any disk: check the unit", text)
	}
	amount = *resource.NewQuantity(amount.Value(), amount.Format) // whole bytes
	bare := unit == "" || amount.Value()%1000 != 0
	if amount.Format == resource.BinarySI || bare && amount.Value()%mebibyte == 0 {
		amount = roundUp(float64(amount.Value()), mebibyte)
	}
	return Size{text: sign + amount.String(), relative: relative, amount: amount}, nil
}

func notASize(text string) error {
	return fmt.Errorf("%q is not a size: write one like 200Gi, +50Gi or +20%%", text)
}

func respell(text, number, unit string) error {
	letter := strings.TrimSuffix(strings.TrimSuffix(strings.ToUpper(unit), "B"), "I")
	if len(letter) != 1 || !strings.Contains("MGTP", letter) {
		return notASize(text)
	}
	return fmt.Errorf("%q is not how Kubernetes spells a size: write %s%si", text, number, letter)
}

func roundUp(bytes float64, unit int64) resource.Quantity {
	return *resource.NewQuantity(int64(math.Ceil(min(bytes, largestSize)/float64(unit)))*unit, resource.BinarySI)
}

// IsZero reports whether no size was given.
func (s Size) IsZero() bool { return s.text == "" }

// Relative reports whether the size depends on the present one.
func (s Size) Relative() bool { return s.relative }

// String is the canonical spelling.
func (s Size) String() string { return s.text }

// From gives the absolute size for a volume of the present size. A percentage is rounded up to
// whole GiB, as disks are sold.
func (s Size) From(present resource.Quantity) resource.Quantity {
	switch bytes := float64(present.Value()); {
	case !s.relative:
		return s.amount
	case s.percent == 0:
		present = present.DeepCopy()
		present.Add(s.amount)
		return present
	case bytes < gibibyte:
		return roundUp(bytes*(100+s.percent)/100, mebibyte)
	default:
		return roundUp(bytes*(100+s.percent)/100, gibibyte)
	}
}

// SuggestSize gives a size half as large again as the largest of the volumes.
func SuggestSize(volumes []Volume) string {
	var largest resource.Quantity
	for _, volume := range volumes {
		sizes := []string{volume.Capacity, volume.Requested}
		if volume.Failed {
			sizes = sizes[:1] // the request may be the mistake that is to be corrected
		}
		for _, text := range sizes {
			if size, err := ParseQuantity(text); err == nil && size.Cmp(largest) > 0 {
				largest = size
			}
		}
	}
	suggested := Size{relative: true, percent: 50}.From(largest)
	return suggested.String()
}

const (
	// RepeatWindow is how long a relative size counts as just applied.
	RepeatWindow = time.Hour
	// TypedAbove is the growth factor beyond which a typing error is likely.
	TypedAbove = 4
)

const longestQuantity = 64

// longExponent matches an exponent above 18, past which no whole number of units fits in 64 bits.
var longExponent = regexp.MustCompile(`[eE][+-]?0*(19|[2-9]\d|[1-9]\d\d+)`)

// ParseQuantity reads a Kubernetes quantity from outside. resource.ParseQuantity would compute all
// the digits of 1e-999999999, and comparing 1e999999999 takes as long.
func ParseQuantity(text string) (resource.Quantity, error) {
	if len(text) > longestQuantity || longExponent.MatchString(text) {
		return resource.Quantity{}, fmt.Errorf("%q is out of range: write a quantity such as 100m or 10Gi", Shorten(text, longestQuantity))
	}
	quantity, err := resource.ParseQuantity(text)
	if err != nil {
		return quantity, fmt.Errorf("%q is not a quantity such as 100m or 10Gi", text)
	}
	return quantity, nil
}
