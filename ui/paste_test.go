package ui

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func TestALongPasteIsCutAndItsEndIsKept(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, size := range []int{0, 300, pasteLimit - len(pasteEnd), pasteLimit - 3, pasteLimit, 100_000} {
		var limiter pasteLimiter
		var got string
		for input := "a" + pasteStart + strings.Repeat("x", size) + pasteEnd + "b"; input != ""; {
			room := limiter.room(256)
			n := min(len(input), []int{room, 1 + random.IntN(7)}[random.IntN(2)])
			kept := limiter.filter([]byte(input[:n]), n == room, time.Time{})
			if len(kept) > 256 {
				t.Fatalf("%d bytes do not fit the buffer", len(kept))
			}
			got, input = got+string(kept), input[n:]
		}
		if !strings.HasPrefix(got, "a"+pasteStart) || !strings.HasSuffix(got, pasteEnd+"b") || strings.Count(got, "x") != min(size, pasteLimit) {
			t.Errorf("%d bytes became %d: %q ... %q", size, len(got), got[:8], got[len(got)-8:])
		}
	}
}

func TestAnUnmarkedPasteIsDroppedUntilItEnds(t *testing.T) {
	var limiter pasteLimiter
	now, kept := time.Now(), 0
	for i := range 1000 {
		kept += len(limiter.filter(make([]byte, 256), i < floodReads || i%16 > 0, now))
	}
	if key := limiter.filter([]byte("q"), false, now.Add(floodGap)); kept != floodReads*256 || string(key) != "q" {
		t.Errorf("%d bytes were kept, and then %q", kept, key)
	}
}
