package mirror

import (
	"context"
	"errors"
	"sync"
	"time"
)

// rebuildNotice is how long the user is told that a corrupt file was replaced.
const rebuildNotice = time.Minute

var errNoMirror = errors.New("no mirror is kept")

// store keeps a database open through damage, and says what is wrong with it.
type store struct {
	config Config

	mu        sync.Mutex
	db        *database
	tried     bool
	problem   string
	rebuiltAt time.Time
}

// open opens the file at first use. After a failure only the writer tries again, so that no reader
// waits on a broken store.
func (s *store) open(ctx context.Context, writer bool) (_ *database, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if writer && s.db != nil && s.db.replaced() {
		s.drop()
	}
	if s.db != nil {
		return s.db, nil
	} else if s.config.Size == 0 || s.tried && !writer {
		return nil, errNoMirror
	}
	s.db, err = openDatabase(ctx, s.config.Dir, s.config.Size)
	if ctx.Err() == nil {
		s.tried = true
		if err != nil {
			s.explain(err)
		}
	}
	return s.db, err
}

// fail reports an error, and gives up a corrupt file.
func (s *store) fail(ctx context.Context, err error) {
	if ctx.Err() != nil || errors.Is(err, errNoMirror) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if corrupt := s.db; isCorrupt(err) && corrupt != nil {
		s.drop()
		_ = corrupt.setAsideIfCorrupt(err)
	}
	s.explain(err)
}

// works notes that a write has succeeded.
func (s *store) works() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.rebuiltAt) > rebuildNotice {
		s.report("")
	}
}

func (s *store) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tried = true
	if s.db != nil {
		s.drop()
	}
}

func (s *store) drop() {
	_ = s.db.Close()
	s.db = nil
}

func (s *store) explain(err error) {
	if isCorrupt(err) {
		s.rebuiltAt = time.Now()
	}
	s.report(explain(err, s.config.Dir))
}

func (s *store) report(problem string) {
	if problem != s.problem {
		s.problem = problem
		s.config.Report(problem)
	}
}
