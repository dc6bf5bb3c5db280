package serve

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ballast-ops/ballast/controllers/mirror"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// The forms in which a client may ask for objects, besides whole.
const (
	asTable    = "Table"
	asMetadata = "PartialObjectMetadata"
)

// call is a request, understood.
type call struct {
	*http.Request
	kind  mirror.Kind
	query url.Values
	began time.Time
	// subset has no resource in a request for discovery, or for another path.
	subset kube.Subset
	name   string
	watch  bool
	form   string
	// keeps is true where the answer holds objects that may be stored.
	keeps bool
}

func parse(r *http.Request) *call {
	c := &call{Request: r, kind: mirror.Private, query: r.URL.Query(), began: time.Now()}
	version, rest, isAPI := splitPath(r.URL.Path)
	if len(rest) > 2 && rest[0] == "namespaces" && rest[2] != "status" && rest[2] != "finalize" {
		c.subset.Namespace, rest = rest[1], rest[2:]
	}
	discovers := isAPI && len(rest) == 0 || r.URL.Path == "/version"
	// What another user may see is not this user's mirror's to keep or to give.
	own := r.Header.Get("Impersonate-User") == ""
	if len(rest) == 1 || len(rest) == 2 && rest[0] != "watch" {
		c.subset.Resource, c.name = version.WithResource(rest[0]), strings.Join(rest[1:], "")
		c.keeps = own && mirror.ReadOf(c.subset.Resource) == mirror.Read && !c.query.Has("dryRun")
	}
	switch {
	case r.Method != http.MethodGet || r.Header.Get("Upgrade") != "":
		c.kind, c.keeps = mirror.Write, c.keeps && r.Method != http.MethodDelete
	case discovers || c.keeps:
		c.kind = mirror.Read
	}
	if c.kind == mirror.Read && c.name == "" {
		c.subset.Labels, c.subset.Fields = c.query.Get("labelSelector"), c.query.Get("fieldSelector")
		c.watch = slices.Contains([]string{"true", "1"}, c.query.Get("watch"))
	}
	for _, form := range []string{asMetadata, asTable} {
		if first, _, _ := strings.Cut(r.Header.Get("Accept"), ","); strings.Contains(first, "as="+form) {
			c.form = form
		}
	}
	return c
}

// splitPath gives the group and version as far as the path names them, and what follows.
func splitPath(path string) (version schema.GroupVersion, rest []string, isAPI bool) {
	parts := append(strings.Split(strings.Trim(path, "/"), "/"), "", "")
	switch parts[0] {
	case "api":
		version, rest = schema.GroupVersion{Version: parts[1]}, parts[2:]
	case "apis":
		version, rest = schema.GroupVersion{Group: parts[1], Version: parts[2]}, parts[3:]
	default:
		return version, nil, false
	}
	return version, slices.DeleteFunc(rest, func(part string) bool { return part == "" }), true
}

func (c *call) object() state.Name { return state.Name{Namespace: c.subset.Namespace, Name: c.name} }

func reply(w http.ResponseWriter, code int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // the client has gone
}

func failure(code int, reason metav1.StatusReason, format string, args ...any) *metav1.Status {
	return &metav1.Status{
		TypeMeta: metav1.TypeMeta{Kind: "Status", APIVersion: "v1"}, Status: metav1.StatusFailure,
		Code: int32(code), Reason: reason, Message: state.Sanitize(fmt.Sprintf(format, args...)),
	}
}

func refuse(w http.ResponseWriter, code int, reason metav1.StatusReason, format string, args ...any) {
	reply(w, code, failure(code, reason, format, args...))
}
