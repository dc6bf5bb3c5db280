package worker

import "time"

// patience is a little more than it takes, by default, to find that a server hangs.
const patience = 4 * time.Second

// Overdue notices an answer that takes much longer than the one before, so that the old one is not
// shown as current. A link that is always slow never sets it off. The zero value is ready for use.
type Overdue struct{ last time.Duration }

// Time runs ask, and calls late if that is overdue. late has returned by the time that Time does.
func (o *Overdue) Time(ask, late func()) {
	began, told := time.Now(), make(chan struct{})
	timer := time.AfterFunc(patience+o.last, func() {
		defer close(told)
		late()
	})
	if ask(); !timer.Stop() {
		<-told
	}
	o.last = time.Since(began)
}
