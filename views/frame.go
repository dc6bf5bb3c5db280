package views

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

const minWidth, minHeight = 60, 16

// Screen is all that one frame shows.
type Screen struct {
	Snapshot      state.Snapshot
	Width, Height int
	Theme         *themes.Theme
	// KeyOf gives the key that is bound to an action.
	KeyOf func(action string) string
	// Hints complete the commands in every message on screen.
	Hints state.Hints
	// Actions are those that apply to the selected row.
	Actions []string
	Tasks   []Task
	Notice  Notice
	// Prompt replaces the line of keys while a filter or command is typed.
	Prompt *Field
	// Fleet is shown in place of the snapshot, and InFleet is true of a context that was entered from there.
	Fleet   *Fleet
	InFleet bool
	// Dialog covers the list and the detail.
	Dialog *Dialog
}

// Task is work that this console has begun.
type Task struct {
	Command  string
	Progress state.Progress
}

// Notice is a message above the line of keys.
type Notice struct {
	Text string
	Tone themes.Tone
}

// body is what a view makes of a snapshot.
type body struct {
	// list begins with its heading, and is empty when there is no row.
	list []line
	// empty is shown in place of an empty list once its resources are live.
	empty     string
	resources []string
	title     string
	detail    []line
	// total and unfiltered are those of the page.
	total, unfiltered int
}

func bodyOf(c canvas, snap *state.Snapshot) body {
	switch snap.Query.View {
	case state.ViewRoles:
		return rolesView(c, snap)
	case state.ViewChaos:
		return chaosView(c, snap)
	case state.ViewVolumes:
		return volumesView(c, snap)
	case state.ViewRedis:
		return redisView(c, snap)
	case state.ViewTimeline:
		return timelineView(c, snap)
	default:
		return overviewView(c, snap)
	}
}

// ListHeight is how many rows of a view fit in a window of that height.
func ListHeight(view state.View, height int) int {
	if view == state.ViewTimeline {
		return max(1, height-13)
	}
	return max(1, (height-6)*11/20)
}

// TooSmall reports whether the window shows only a request to enlarge it.
func (s *Screen) TooSmall() bool { return s.Width < minWidth || s.Height < minHeight }

// Frame draws exactly Height lines, none wider than Width.
func Frame(s *Screen) string {
	c := canvas{theme: s.Theme, width: s.Width, now: s.Snapshot.Now, keyOf: s.KeyOf, hints: s.Hints}
	var lines []line
	if s.TooSmall() {
		c.hints = state.Hints{} // there is no room
		lines = c.wrap(plain(""), warn(fmt.Sprintf("Window too small (%dx%d): enlarge it to %dx%d, or press ctrl+c and use %s.", s.Width, s.Height, minWidth, minHeight, state.Ballast("get").Hint())))
		lines = resize(lines, s.Height)
	} else {
		b := bodyOf(c, &s.Snapshot)
		top, foot := header(c, &s.Snapshot, b), footer(c, s)
		if s.Fleet != nil {
			b, top = s.Fleet.body(c), s.Fleet.header(c, s.Height)
		}
		room := s.Height - len(top) - len(foot)
		var middle []line
		if s.Dialog != nil {
			middle = s.Dialog.draw(c, &s.Snapshot, room)
		} else {
			middle = listAndDetail(c, &s.Snapshot, b, room)
		}
		lines = slices.Concat(top, resize(middle, room), foot)
	}
	drawn := lo.Map(lines, func(l line, _ int) string { return c.draw(l) })
	return strings.Join(drawn, "\n")
}

func resize(lines []line, height int) []line {
	height = max(height, 0)
	return append(lines[:min(len(lines), height)], make([]line, max(0, height-len(lines)))...)
}

func listAndDetail(c canvas, snap *state.Snapshot, b body, room int) []line {
	lines := b.list
	if len(lines) == 0 {
		lines = slices.Concat([]line{{}}, c.wrap(plain("   "), faint(emptyText(snap, b))))
	}
	if over := len(lines) - room; over > 0 && len(b.list) > 0 {
		// The foot has grown into the list: give up rows above the cursor before the cursor itself.
		selected := slices.IndexFunc(lines, func(l line) bool { return l.selected })
		lines = slices.Delete(lines, 1, 1+max(0, min(over, selected-room+1, selected-1)))
	}
	left := room - len(lines) - 1
	if len(b.detail) == 0 || left < 1 {
		return lines
	}
	if len(b.detail) > left {
		more := faint(fmt.Sprintf("   %s more: press %s", state.Count(len(b.detail)-left+1, "line"), c.keyOf("detail")))
		b.detail = append(b.detail[:left-1], lineOf(more))
	}
	return slices.Concat(lines, []line{c.rule(b.title)}, b.detail)
}

// emptyText never says "none" of something that could not be read.
func emptyText(snap *state.Snapshot, b body) string {
	if b.unfiltered > 0 {
		return fmt.Sprintf("No row matches /%s. Press esc to clear the filter.", snap.Query.Filter)
	}
	unsynced := snap.Status.UnsyncedSources(b.resources...)
	switch {
	case snap.Status.Past.InGap:
		return "A gap: nothing is known of this time, good or bad. The timeline has what a --no-ui saw."
	case snap.Status.Link.State == state.Offline && slices.ContainsFunc(unsynced, state.Source.NeverSynced):
		return "Never synced, so nothing is known. ballast keeps trying; :ctx opens another context."
	case len(unsynced) > 0 && unsynced[0].State == state.Stale && !unsynced[0].NeverSynced():
		return "There was nothing here when it was last read."
	case len(unsynced) > 0:
		return unsynced[0].String()
	}
	return b.empty
}
