package sandboxtest

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Audited is one request in the API server's own audit log.
type Audited struct {
	Verb       string
	RequestURI string
	User       struct{ Username string }
}

// Writes reports whether it asks to change an object: no read, access review or port-forward.
func (a Audited) Writes() bool {
	path, _, _ := strings.Cut(a.RequestURI, "?")
	return a.Verb != "get" && a.Verb != "list" && a.Verb != "watch" && !notStored.MatchString(path)
}

// AuditOf lists what the service accounts of a namespace have asked of the shared sandbox.
func AuditOf(t testing.TB, namespace string) (requests []Audited) {
	t.Helper()
	log, err := os.ReadFile(auditLogPath(t))
	must(t, err)
	account := "system:serviceaccount:" + namespace + ":"
	for line := range strings.Lines(string(log)) {
		// The last line may be half written.
		if strings.Contains(line, account) && strings.HasSuffix(line, "\n") {
			var request Audited
			if must(t, json.Unmarshal([]byte(line), &request)); strings.HasPrefix(request.User.Username, account) {
				requests = append(requests, request)
			}
		}
	}
	return requests
}

const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: None
  users: [system:apiserver, system:kube-controller-manager, sandbox-stand-ins]
- level: Metadata
`

// auditLogPath is a file of one JSON event a line.
func auditLogPath(t testing.TB) string { return filepath.Join(Shared(t).Dir(), "logs", "audit.log") }
