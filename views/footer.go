package views

import (
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

const (
	workLines = 3
	// NoticeLines is how much of a notice is shown.
	NoticeLines = 3
)

func footer(c canvas, s *Screen) []line {
	var lines []line
	// A dialog in a small window needs the room more.
	if s.Dialog == nil || s.Height >= 30 {
		lines = workInProgress(c, s)
	}
	if s.Notice.Text != "" {
		notice := c.wrap(plain(" "), span{s.Notice.Text, s.Notice.Tone})
		lines = append(lines, notice[:min(len(notice), NoticeLines)]...)
	}
	if len(lines) > 0 {
		lines = slices.Insert(lines, 0, c.rule(""))
	}
	switch {
	case s.Dialog != nil:
		return append(lines, hints(c, s.Dialog.hints(), line{}))
	case s.Prompt != nil:
		return append(lines, lineOf(accent(" "+s.Prompt.Label)).add(s.Prompt.editing(c, c.width-3)...).add(faint("  "+s.Prompt.Hint)))
	}
	var offered [][2]string
	if filter := s.Snapshot.Query.Filter; filter != "" {
		offered = append(offered, [2]string{"/" + filter, "(esc clears)"})
	}
	actions, words := slices.Concat([]string{"detail", "findings"}, s.Actions), map[string]string{"apply": "apply fault", "back": "contexts"}
	switch past := s.Snapshot.Status.Past; {
	case s.Fleet != nil:
		actions, words["detail"] = []string{"detail"}, "go into its context"
	case !past.At.IsZero():
		actions, words["now"] = append([]string{"earlier", "later", "now"}, actions...), lo.Ternary(past.Recording, "end", "now")
	case s.InFleet:
		actions = append([]string{"back"}, actions...)
	}
	if s.Snapshot.Query.View == state.ViewTimeline {
		words["detail"] = "go to its moment"
	}
	for _, action := range append(actions, "filter", "command", "quit") {
		offered = append(offered, [2]string{c.keyOf(action), lo.ValueOr(words, action, action)})
	}
	return append(lines, hints(c, offered, lineOf(accent(" "+c.keyOf("help")), faint(" help"))))
}

// hints shows as many of offered as fit before tail.
func hints(c canvas, offered [][2]string, tail line) line {
	var shown line
	for _, hint := range offered {
		longer := shown.add(accent(" "+hint[0]), faint(" "+hint[1]+" "))
		if hint[0] != "" && longer.width()+tail.width() <= c.width {
			shown = longer
		}
	}
	return shown.add(tail.spans...)
}

func workInProgress(c canvas, s *Screen) []line {
	var lines []line
	tasks := slices.Clone(s.Tasks)
	for _, op := range s.Snapshot.Operations {
		own := slices.IndexFunc(tasks, func(task Task) bool {
			return task.Progress.Operation == state.Name{Namespace: op.Namespace, Name: op.Name}
		})
		switch {
		case own >= 0 && op.State == state.Interrupted:
			// The task says what it is waiting for.
		case op.State == state.Interrupted:
			lines = append(lines, lineOf(warn(fmt.Sprintf(" %s %s is interrupted", op.Kind, op.Target)), faint(fmt.Sprintf("  %s resumes or cancels it", c.keyOf("operations")))))
		default:
			lines = append(lines, progressLine(c, op.Kind+" "+op.Target, op.Progress))
			if own >= 0 {
				tasks = slices.Delete(tasks, own, own+1)
			}
		}
	}
	for _, task := range tasks {
		lines = append(lines, progressLine(c, task.Command, task.Progress))
	}
	if len(lines) > workLines {
		lines = append(lines[:workLines-1], lineOf(faint(fmt.Sprintf(" and %d more", len(lines)-workLines+1))))
	}
	return lines
}

func progressLine(c canvas, title string, progress state.Progress) line {
	l := lineOf(heading(" " + c.shorten(title, c.width*2/5) + "  "))
	if progress.Total > 0 {
		l = l.add(c.bar(progress.Done, progress.Total, min(20, c.width/8), themes.Accent)...).add(plain("  "))
	}
	return l.add(plain(c.hints.Text(progress.String())))
}
