//go:build integration

// Package slots_test moves slots between real Redis servers, which it gives to ballast by address.
package slots_test

import (
	"os"
	"testing"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/redistest"
)

func TestMain(m *testing.M) {
	redistest.Overlap()
	os.Exit(harness.Main(m))
}

// addressUser has the password of every test cluster.
func addressUser(t testing.TB) *harness.User {
	user := harness.NewUser(t, "", "")
	user.Env = []string{"REDISCLI_AUTH=" + redistest.Password}
	return user
}
