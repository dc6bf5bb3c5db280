package serve

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/ballast-ops/ballast/controllers/mirror"
)

func FuzzParse(f *testing.F) {
	for _, path := range []string{"/api/v1/namespaces/a/secrets/b", "/api/v1/namespaces/a/pods/b/log", "/apis/apps/v1/statefulsets?watch=1", "/api", "/version"} {
		f.Add(http.MethodGet, path)
	}
	f.Add(http.MethodPost, "/api/v1/namespaces/a/pods?dryRun=All")
	f.Fuzz(func(t *testing.T, method, target string) {
		address, err := url.ParseRequestURI(target)
		if err != nil {
			return
		}
		c := parse(&http.Request{Method: method, URL: address, Header: http.Header{}})
		if (method != http.MethodGet) != (c.kind == mirror.Write) {
			t.Fatalf("%s %s is of kind %d", method, target, c.kind)
		}
		named := slices.Contains(strings.Split(address.Path, "/"), c.subset.Resource.Resource)
		if c.keeps && (!named || c.subset.Resource.Resource == "secrets" || strings.Contains(c.name, "/") || address.Query().Has("dryRun")) {
			t.Fatalf("the answer to %s %s would be stored as %v %q", method, target, c.subset, c.name)
		}
	})
}
