// Package state holds what ballast knows and what it is about to do: rows, plans, requests and
// the ordered index behind a snapshot. It imports no other package of the project.
package state

import (
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/samber/lo"
)

// Sanitize makes text from outside safe to print on one line of a terminal, and hides its secrets.
func Sanitize(text string) string { return HideSecrets(printable(text)) }

func printable(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, unprintable) {
		return text
	}
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		switch {
		case r == '\n' || r == '\t' || r == '\r':
			return ' '
		case unprintable(r):
			return '?'
		}
		return r
	}, text))
}

// Direction overrides count too: they can make one name read as another.
func unprintable(r rune) bool {
	return unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Shorten drops the middle of text that has more than limit bytes. An error's object is at its
// start, and its next step at its end.
func Shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit/2]+" ... "+text[len(text)-limit/2:], "")
}

// Count writes "1 pod" or "3 pods".
func Count(n int, noun string) string { return fmt.Sprintf("%d %s", n, ByNumber(n, noun, noun+"s")) }

// FormatDuration writes a duration in its one or two largest units.
func FormatDuration(d time.Duration) string {
	seconds := int(max(d, 0).Round(time.Second).Seconds())
	switch {
	case seconds < 60:
		return fmt.Sprintf("%ds", seconds)
	case seconds < 600 && seconds%60 != 0:
		return fmt.Sprintf("%dm%02ds", seconds/60, seconds%60)
	case seconds < 2*3600:
		return fmt.Sprintf("%dm", seconds/60)
	case seconds < 48*3600:
		return fmt.Sprintf("%dh", seconds/3600)
	}
	return fmt.Sprintf("%dd", seconds/86400)
}

// Timestamp writes a local date and time, which unlike an age does not change under --watch.
func Timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.DateTime)
}

// JoinMax lists the first few names and counts the rest.
func JoinMax(names []string, most int) string {
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

// CompareNames orders names alphabetically, but db-9 before db-10.
func CompareNames(a, b string) int {
	stemA, stemB := strings.TrimRight(a, "0123456789"), strings.TrimRight(b, "0123456789")
	if stemA != stemB {
		return strings.Compare(stemA, stemB)
	}
	if len(a) != len(b) {
		return len(a) - len(b)
	}
	return strings.Compare(a, b)
}

var shellSafe = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// ShellWord quotes text that will be pasted into a shell.
func ShellWord(text string) string {
	if shellSafe.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// MemorySize writes a number of bytes in binary units: "210 MiB".
func MemorySize(bytes int64) string {
	return scaled(bytes, 1024, " B", " KiB", " MiB", " GiB", " TiB")
}

// KeyCount writes a number in a few characters: "322k".
func KeyCount(count int64) string { return scaled(count, 1000, "", "k", "M", "G") }

func scaled(n int64, step float64, units ...string) string {
	value, unit := float64(n), 0
	for ; value >= step-0.5 && unit < len(units)-1; unit++ {
		value /= step
	}
	if unit > 0 && value < 9.95 {
		return fmt.Sprintf("%.1f%s", value, units[unit])
	}
	return fmt.Sprintf("%.0f%s", value, units[unit])
}

// ByNumber chooses the words for one thing or for several.
func ByNumber(n int, one, several string) string { return lo.Ternary(n == 1, one, several) }

var (
	// A password may hold a slash or an at sign that nobody escaped.
	urlLogin = regexp.MustCompile(`://(?:[^\s/@:"]*:[^\s"]*|[^\s/@"]+)@`)
	// secretParameter is part of a query or of a connection string.
	secretParameter = regexp.MustCompile(`(?i)([?&;][\w.-]*(?:token|pass|password|passwd|pwd|secret|key|signature|sig|credential|auth)=)[^\s&;"` + "`" + `]+`)
	// passwordSetting is from a PostgreSQL connection string, a variable or a flag.
	passwordSetting = regexp.MustCompile(`(?i)(passw(?:or)?d=)(?:'[^']*'|[^\s&;"` + "`" + `]+)`)
	mysqlLogin      = regexp.MustCompile(`[\w.-]+:\S*@(tcp|unix)\(`)
	// A password that begins with * is an alias to YAML, whose parser repeats it.
	unknownAnchor = regexp.MustCompile(`unknown anchor '.*' referenced`)
)

// HideSecrets masks the passwords and tokens that URLs, connection strings and YAML errors carry.
func HideSecrets(text string) string {
	if strings.Contains(text, "://") {
		text = urlLogin.ReplaceAllString(text, "://***@")
	}
	if strings.Contains(text, "=") {
		text = secretParameter.ReplaceAllString(text, "${1}***")
		text = passwordSetting.ReplaceAllString(text, "${1}***")
	}
	if strings.Contains(text, "@") {
		text = mysqlLogin.ReplaceAllString(text, "***@${1}(")
	}
	if strings.Contains(text, "unknown anchor '") {
		text = unknownAnchor.ReplaceAllString(text, "a value that begins with * names no anchor, so put it in quotes")
	}
	return text
}

// SanitizeAll applies Sanitize to every exported string that a pointer leads to, for rows from a stranger.
func SanitizeAll(pointer any) { sanitizeValue(reflect.ValueOf(pointer)) }

func sanitizeValue(v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.String && v.CanSet():
		v.SetString(Sanitize(v.String()))
	case kind == reflect.Pointer:
		sanitizeValue(v.Elem())
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanSet() {
				sanitizeValue(v.Field(i))
			}
		}
	case kind == reflect.Slice:
		for i := range v.Len() {
			sanitizeValue(v.Index(i))
		}
	}
}
