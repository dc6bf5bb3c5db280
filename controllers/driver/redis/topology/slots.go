// Package topology reads what Redis nodes say about themselves and each other,
// and works out from it who owns what and what is wrong. It does no I/O.
package topology

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
)

// SlotCount is the number of hash slots in every Redis Cluster.
const SlotCount = 16384

// Range is a run of slots, both ends included.
type Range struct{ First, Last int }

// Slots is a set of slots, held as sorted ranges that neither touch nor overlap.
type Slots []Range

// AllSlots returns the set of every slot.
func AllSlots() Slots { return Slots{{0, SlotCount - 1}} }

// SlotsOf returns the set of the given slots.
func SlotsOf(slots ...int) Slots {
	ranges := lo.Map(slots, func(slot int, _ int) Range { return Range{slot, slot} })
	return merge(ranges)
}

func merge(ranges []Range) Slots {
	slices.SortFunc(ranges, func(a, b Range) int { return a.First - b.First })
	var set Slots
	for _, r := range ranges {
		if last := len(set) - 1; last >= 0 && r.First <= set[last].Last+1 {
			set[last].Last = max(set[last].Last, r.Last)
		} else {
			set = append(set, r)
		}
	}
	return set
}

// KeySlot returns the slot of a key that has no hash tag, or of a tag: its CRC16 (XMODEM).
func KeySlot(tag string) int {
	var crc uint16
	for _, b := range []byte(tag) {
		crc ^= uint16(b) << 8
		for range 8 {
			crc = crc<<1 ^ 0x1021*(crc>>15)
		}
	}
	return int(crc) % SlotCount
}

// TagOf returns a hash tag that puts a key into a slot.
func TagOf(slot int) string {
	for n := int64(0); ; n++ {
		if tag := strconv.FormatInt(n, 36); KeySlot(tag) == slot {
			return "{" + tag + "}"
		}
	}
}

// Count returns the number of slots in the set.
func (s Slots) Count() int {
	return lo.SumBy(s, func(r Range) int { return r.Last - r.First + 1 })
}

// Contains reports whether slot is in the set.
func (s Slots) Contains(slot int) bool {
	i, _ := slices.BinarySearchFunc(s, slot, func(r Range, slot int) int { return r.Last - slot })
	return i < len(s) && s[i].First <= slot
}

// All yields the slots in rising order.
func (s Slots) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, r := range s {
			for slot := r.First; slot <= r.Last; slot++ {
				if !yield(slot) {
					return
				}
			}
		}
	}
}

// List returns the slots in rising order.
func (s Slots) List() []int { return slices.Collect(s.All()) }

// Union returns the slots that are in either set.
func (s Slots) Union(other Slots) Slots { return merge(slices.Concat(s, other)) }

// Without returns the slots of s that are not in other.
func (s Slots) Without(other Slots) Slots { return s.complement().Union(other).complement() }

// Intersect returns the slots that are in both sets.
func (s Slots) Intersect(other Slots) Slots { return s.Without(other.complement()) }

func (s Slots) complement() Slots {
	var gaps Slots
	next := 0
	for _, r := range s {
		if r.First > next {
			gaps = append(gaps, Range{next, r.First - 1})
		}
		next = r.Last + 1
	}
	if next < SlotCount {
		gaps = append(gaps, Range{next, SlotCount - 1})
	}
	return gaps
}

// String writes the set as Redis does: "0-99 512".
func (s Slots) String() string {
	words := make([]string, len(s))
	for i, r := range s {
		words[i] = strconv.Itoa(r.First)
		if r.Last != r.First {
			words[i] += "-" + strconv.Itoa(r.Last)
		}
	}
	return strings.Join(words, " ")
}

// Brief names the set in a message, in a few words however scattered it is.
func (s Slots) Brief() string {
	if len(s) <= 3 {
		return state.ByNumber(s.Count(), "slot ", "slots ") + s.String()
	}
	return fmt.Sprintf("%d slots (%s ...)", s.Count(), s[:2])
}

// MarshalText stores the set in the form of String.
func (s Slots) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads the form of String.
func (s *Slots) UnmarshalText(text []byte) (err error) {
	*s, err = ParseSlots(string(text))
	return err
}

// ParseSlots reads slots and ranges separated by spaces or commas.
func ParseSlots(text string) (Slots, error) {
	var ranges []Range
	for _, word := range strings.Fields(strings.ReplaceAll(text, ",", " ")) {
		from, to, isRange := strings.Cut(word, "-")
		if !isRange {
			to = from
		}
		first, firstOK := parseSlot(from)
		last, lastOK := parseSlot(to)
		if !firstOK || !lastOK || last < first {
			return nil, fmt.Errorf("%q is not a slot or a range of slots", word)
		}
		ranges = append(ranges, Range{first, last})
	}
	return merge(ranges), nil
}

func parseSlot(text string) (int, bool) {
	slot, err := strconv.Atoi(text)
	return slot, err == nil && slot >= 0 && slot < SlotCount
}
