package state

import (
	"fmt"
	"strings"
	"time"
)

// Progress is how far a piece of work has come.
type Progress struct {
	Done   int64  `json:"done"`
	Total  int64  `json:"total"`
	Unit   string `json:"unit,omitempty"`
	Detail string `json:"detail,omitempty"`
	// Left is an estimate; zero when there is none.
	Left time.Duration `json:"-"`
}

func (p Progress) String() string {
	var parts []string
	if p.Total > 0 {
		parts = append(parts, strings.TrimSpace(fmt.Sprintf("%d/%d %s", p.Done, p.Total, p.Unit)))
	}
	if p.Detail != "" {
		parts = append(parts, p.Detail)
	}
	if p.Left > 0 {
		parts = append(parts, FormatDuration(p.Left)+" left")
	}
	return Sanitize(strings.Join(parts, "  "))
}

// Outcome is the end of a piece of work that did not fail.
type Outcome struct {
	Message string
	// Drill is set by a drill, also when its verdict is a failure.
	Drill *DrillReport
}
