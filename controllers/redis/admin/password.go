package admin

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
)

// AddPassword has servers accept a new password beside the old one, and then use
// it toward their masters. Either may be empty, which means none.
func (s *Session) AddPassword(ctx context.Context, servers []*topology.Member, old, fresh string) error {
	// The hash keeps the password out of any error that repeats the command.
	rule := fmt.Sprintf("#%x", sha256.Sum256([]byte(fresh)))
	if fresh == "" {
		rule = "nopass"
	}
	for _, m := range servers {
		if old == "" {
			break // They accept any password already, and adding one would end that.
		}
		if err := s.do(ctx, m, "acl", "setuser", "default", rule); err != nil {
			return err
		}
	}
	for _, m := range servers {
		if err := s.do(ctx, m, "config", "set", "masteruser", "default"); err != nil {
			return err
		}
		if err := s.do(ctx, m, "config", "set", "masterauth", fresh); err != nil {
			return err
		}
	}
	return nil
}
