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
	// Operation names the journal of the work, once there is one.
	Operation Name `json:"-"`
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
	// Report is set by work that measures something, also when its verdict is a failure.
	Report Report
}

// Report is what a piece of work measured. It is also encoded as JSON.
type Report interface {
	// Title is for its dialog, and Heading for a document.
	Title() string
	Heading() string
	// Facts are pairs of name and value.
	Facts() [][2]string
}
