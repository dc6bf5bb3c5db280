package state

import (
	"fmt"
	"regexp"

	"k8s.io/apimachinery/pkg/api/resource"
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
