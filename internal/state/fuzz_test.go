package state

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
)

func FuzzParseSize(f *testing.F) {
	for _, text := range []string{"200Gi", "+50Gi", "+20%", "1.5Ti", "100 GB", "-1Gi", "1073741824", "+0.001%", "7E", "1100000.1", "2097.152k"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		size, err := ParseSize(text)
		if err != nil {
			return
		}
		present := resource.MustParse("10Gi")
		goal := size.From(present)
		// A journal finds its command again by this spelling.
		again, err := ParseSize(size.String())
		if err != nil || again.String() != size.String() || !goal.Equal(again.From(present)) {
			t.Fatalf("%q is spelt %q, which reads as %q, %v", text, size, again, err)
		}
		if goal.CmpInt64(mebibyte) < 0 || size.Relative() && goal.Cmp(present) < 0 {
			t.Fatalf("%q takes 10Gi to %s", text, &goal)
		}
	})
}

func FuzzParseRef(f *testing.F) {
	for _, text := range []string{"sts/db", "StatefulSet.apps/db", "po/db-0", "pod/a/b", "/", "sts/$(x)"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ref, err := ParseRef(text, "shop", KindStatefulSet, KindPod)
		if err != nil {
			return
		}
		// Hints give it unquoted, to be pasted.
		if again, err := ParseRef(ref.String(), "shop", KindStatefulSet, KindPod); err != nil || again != ref || ShellWord(ref.String()) != ref.String() {
			t.Fatalf("%q is spelt %q, which reads as %q, %v", text, ref, again, err)
		}
	})
}

func FuzzFilter(f *testing.F) {
	f.Add("db-1. LEADER", "db-12 shop leader")
	f.Add(`[a \d+`, "[a 7")
	f.Fuzz(func(t *testing.T, filter, text string) {
		if strings.TrimSpace(filter) == "" || filter[0] == '!' {
			return
		}
		text = strings.ToLower(text)
		if matcher(filter)(text) == matcher("!"+filter)(text) {
			t.Fatalf("%q and its inverse agree on %q", filter, text)
		}
	})
}

func FuzzClean(f *testing.F) {
	f.Add("\x1b]0;title\a\x1b[2J\r\b\u009b31m\u202e\xff日本")
	f.Fuzz(func(t *testing.T, text string) {
		if cleaned := Sanitize(text); strings.ContainsFunc(cleaned, func(r rune) bool { return r < ' ' || r >= 0x7f && r < 0xa0 || r == '\u202e' }) || Sanitize(cleaned) != cleaned {
			t.Errorf("%q is not clean", cleaned)
		}
	})
}
