package state

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
	"pgregory.net/rapid"
)

func TestSizes(t *testing.T) {
	for _, c := range []struct{ text, present, want string }{
		{"200Gi", "10Gi", "200Gi"}, {"1024Mi", "0", "1Gi"}, {"107374182400", "0", "100Gi"}, {"100G", "0", "100G"}, {"1.5Ti", "0", "1536Gi"},
		{"+50Gi", "10Gi", "60Gi"}, {"+20%", "10Gi", "12Gi"}, {"+10%", "100Gi", "110Gi"}, {"+1%", "10Gi", "11Gi"}, {"+50%", "100Mi", "150Mi"},
	} {
		size, err := ParseSize(c.text)
		if got := size.From(resource.MustParse(c.present)); err != nil || got.String() != c.want {
			t.Errorf("%s from %s: got %s, %v; want %s", c.text, c.present, &got, err, c.want)
		}
	}
}

func TestBadSizesSayWhatWorks(t *testing.T) {
	for text, want := range map[string]string{
		"100GB": "write 100Gi", "100gi": "write 100Gi", "10 Gi": "write 10Gi", "+5GiB": "write +5Gi", "2tb": "write 2Ti", "100g": "write 100Gi",
		"100": "write 100Gi", "100m": "write 100Mi", "0": "zero", "+0%": "zero", "-1Gi": "negative", "20%": "write +20%",
		"100Ki": "less than 1Mi", "99999Ei": "larger than any disk", "+99999%": "too large", "": "not a size", "1e9": "not a size", "big": "not a size",
	} {
		if _, err := ParseSize(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestAnAcceptedSizeKeepsItsMeaningWhenWrittenOut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size, err := ParseSize(rapid.StringMatching(`\+?[1-9]\d{0,3}(\.\d)?(Mi|Gi|Ti|G|T|%)`).Draw(t, "text"))
		if err != nil {
			t.Skip(err)
		}
		present := *resource.NewQuantity(rapid.Int64Range(1<<20, 1<<44).Draw(t, "present"), resource.BinarySI)
		again, err := ParseSize(size.String())
		first, second := size.From(present), again.From(present)
		if err != nil || first.Cmp(second) != 0 || size.Relative() && first.Cmp(present) <= 0 {
			t.Fatalf("%s from %s gives %s, then %s, %v", size, &present, &first, &second, err)
		}
	})
}
