//go:build integration

package slots_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/redistest"
)

func TestAddressWithTLSAndACLUser(t *testing.T) {
	t.Parallel()
	certs := redistest.NewCertificates(t)
	cluster := redistest.Start(t, redistest.Spec{Flavor: redistest.Redis, Slots: []int{9000, 7384, 0}, Keys: 20000, TLS: certs})
	for _, s := range cluster.Servers {
		s.Run("acl", "setuser", "ops", "on", ">other-secret", "~*", "+@all", "-@scripting", "-config")
	}
	cluster.Servers[2].Run("config", "set", "maxmemory", "1mb")
	big := addBigHash(cluster, 8900)
	user := harness.NewUser(t, "", "")
	args := []string{"rebalance", cluster.URL(), "--cacert", certs.Dir + "/ca.crt", "--cert", certs.Dir + "/tls.crt", "--key", certs.Dir + "/tls.key"}
	user.Expect(2, "certificate", append(args, "--yes")...)
	args = append(args, "--sni", redistest.ServerName, "--redis-user", "ops")
	user.Expect(2, "set REDISCLI_AUTH", append(args, "--yes")...)

	user.Env = []string{"REDISCLI_AUTH=other-secret"}
	user.Expect(2, "the keys do not fit", append(args, "--yes")...)
	cluster.Servers[2].Run("config", "set", "maxmemory", "0")
	user.Expect(0, `Big key "`+big, append(args, "--dry-run")...)
	user.Expect(0, "every node agrees", append(args, "--yes")...)
	if counts := cluster.SlotCounts(); !slices.Equal(counts, []int{5461, 5461, 5462}) || cluster.Disagreement() != nil {
		t.Fatalf("slots %v: %v", counts, cluster.Disagreement())
	}
	cluster.CheckKeys()
	user.Expect(0, "already balanced", append(args, "--yes")...)

	cluster.Must(filepath.WalkDir(user.Home, func(path string, _ fs.DirEntry, err error) error {
		if text, _ := os.ReadFile(path); strings.Contains(string(text), "other-secret") {
			t.Errorf("the password is in %s", path)
		}
		return err
	}))
}

func TestBadAddressesAndFlags(t *testing.T) {
	t.Parallel()
	cluster := redistest.Start(t, redistest.Spec{Flavor: redistest.Redis, Slots: []int{16384}})
	user, address := harness.NewUser(t, "", ""), cluster.Addresses()[0]
	good := "redis://:" + redistest.Password + "@" + address
	expect := func(code int, want string, args ...string) {
		if output := user.Expect(code, want, append(args, "--yes")...).Output(); strings.Contains(output, "hunter2") || strings.Contains(output, redistest.Password) {
			t.Errorf("a password is in: %s", output)
		}
	}
	expect(0, "already balanced", "rebalance", good)
	for want, args := range map[string][]string{
		"password is missing":     {"rebalance", "redis://:hunter2@" + address},
		"not a Redis address":     {"rebalance", "redis://:hunter2%@" + address},
		"write redis://host":      {"repair", ":hunter2@" + address},
		"not between 1 and":       {"repair", "redis://:hunter2@" + cluster.Servers[0].IP + ":99999"},
		"need an address that":    {"repair", good, "--sni", "x"},
		"is not a weight":         {"rebalance", good, "--weight", "a=NaN"},
		"two weights":             {"rebalance", good, "--weight", "a=1,a=2"},
		"use slots or keys":       {"rebalance", good, "--by", "size"},
		"auto, classic or atomic": {"rebalance", good, "--method", "fast"},
	} {
		expect(2, want, args...)
	}
	cluster.Servers[0].Kill()
	expect(2, "check the address", "rebalance", good)
}
