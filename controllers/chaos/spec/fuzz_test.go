package spec

import (
	"testing"
	"time"
)

func TestACronFieldMustNameSomething(t *testing.T) {
	if _, err := ParseCron(", * * * 1 *"); err == nil {
		t.Error("a lone comma was accepted")
	}
}

func FuzzParseCron(f *testing.F) {
	for _, line := range []string{"*/5 * * * *", "@every 1h", "@daily", "CRON_TZ=UTC 1 2 3 4 5 *", "TZ=", "0 0 30 2 *", ", * * * 1 *"} {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		ticks, err := ParseCron(line)
		if err != nil {
			return
		}
		since := time.Unix(1_800_000_000, 0)
		now := since.Add(36 * time.Hour)
		if due, next := LatestTick(ticks, since, now); !due.IsZero() && (!due.After(since) || due.After(now)) || !next.IsZero() && !next.After(now) {
			t.Fatalf("%q is due at %s and next at %s", line, due, next)
		}
	})
}

func FuzzParseExternal(f *testing.F) {
	for _, text := range []string{"192.0.2.1", "192.0.2.9/24:80", "db.example:5432", "::1", "1.2.3"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if e, err := ParseExternal(text); err == nil && e.Prefix.Addr().Is4() == (e.Host != "") {
			t.Fatalf("%q gives %+v, not one of an IPv4 prefix and a host", text, e)
		}
	})
}
