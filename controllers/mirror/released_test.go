package mirror

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestAMirrorOfTheFirstReleaseOpens(t *testing.T) {
	config := configIn(t.TempDir())
	config.Retention = 100 * 365 * 24 * time.Hour
	sample, err := os.ReadFile("testdata/mirror-v1.db")
	if err == nil {
		err = os.WriteFile(filepath.Join(config.Dir, fileName), sample, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	s := open(t, config)
	s.want(in("test-smmnh"), "test-smmnh/db-0 8109fdb3-ce80-481a-8c23-71226b583183 251, test-smmnh/db-1 a70d2756-902c-4387-a18e-56090ec3f841 258")
	s.wantProblem("")
}
