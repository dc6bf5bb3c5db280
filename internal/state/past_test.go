package state

import (
	"testing"
	"time"
)

func TestParseTime(t *testing.T) {
	now := time.Date(2027, 1, 2, 9, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"20m": "01-02 08:40:00", " 2d ": "12-31 09:00:00", "03:12": "01-02 03:12:00", "3:12:05": "01-02 03:12:05", "23:50": "01-01 23:50:00",
		"2027-01-02T03:12:00Z": "01-02 04:12:00", "2027-01-01 03:12": "01-01 03:12:00", "2027-01-01 03:12:05.5": "01-01 03:12:05",
		"2027-01-03": "", "-5m": "", "312": "", "25:00": "", "": "",
	} {
		if at, err := ParseTime(text, now); (err != nil) != (want == "") || err == nil && at.In(now.Location()).Format("01-02 15:04:05") != want {
			t.Errorf("%q: %s, %v", text, at, err)
		}
	}
}
