package state

import (
	"regexp"
	"slices"
	"strings"
)

// Kinds of target, as they are written before the slash.
const (
	KindStatefulSet = "sts"
	KindClaim       = "pvc"
	KindPod         = "pod"
	KindNode        = "node"
	KindNamespace   = "namespace"
	KindRedis       = "redis"
	KindTidb        = "tc"
	KindOperation   = "operation"
	// KindCluster is CloudNativePG's. KindWorkload is any name that ballast prints for a workload.
	KindCluster  = "cluster"
	KindWorkload = "workload"
	// KindAddress is a Redis reached with no Kubernetes. Its name is the URL without credentials.
	KindAddress = "address"
)

var kindAliases = map[string]string{
	"statefulset": KindStatefulSet, "statefulsets": KindStatefulSet, "statefulset.apps": KindStatefulSet,
	"persistentvolumeclaim": KindClaim, "persistentvolumeclaims": KindClaim,
	"po": KindPod, "pods": KindPod, "no": KindNode, "nodes": KindNode,
	"tidbcluster": KindTidb, "tidbclusters": KindTidb, "schedules": "schedule",
	"clusters": KindCluster, "cluster.postgresql.cnpg.io": KindCluster, "clusters.postgresql.cnpg.io": KindCluster,
}

var objectName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$`)

// IsObjectName reports whether text is a valid name for a Kubernetes object.
func IsObjectName(text string) bool { return objectName.MatchString(text) }

// Name is a namespaced name.
type Name struct{ Namespace, Name string }

func (n Name) String() string { return n.Namespace + "/" + n.Name }

// Ref names the target of a request.
type Ref struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// String gives the target as it is typed on the command line.
func (r Ref) String() string {
	if r.Kind == KindAddress {
		return r.Name
	}
	return r.Kind + "/" + r.Name
}

// Args gives the target with its namespace flag, for a command that the user can paste.
func (r Ref) Args() string {
	if r.Namespace == "" {
		return r.String()
	}
	return r.String() + " -n " + r.Namespace
}

// OnlyNamespace gives the one namespace that a target's name is looked up in.
func OnlyNamespace(namespaces []string) (string, error) {
	if len(namespaces) != 1 {
		return "", Refuse("this command works in one namespace: name it with -n, and drop -A")
	}
	return namespaces[0], nil
}

// ParseRef reads KIND/NAME, where the kind must be one of kinds or a kubectl spelling of it.
func ParseRef(text, namespace string, kinds ...string) (Ref, error) {
	kind, name, found := strings.Cut(text, "/")
	if !found && slices.Contains(kinds, KindWorkload) {
		kind, name, found = KindWorkload, text, true
	}
	kind = strings.ToLower(kind)
	if alias, ok := kindAliases[kind]; ok {
		kind = alias
	}
	if !found || !slices.Contains(kinds, kind) {
		return Ref{}, Refuse("%q is not a target for this command: write %s/NAME", text, strings.Join(kinds, "/NAME or "))
	}
	if !objectName.MatchString(name) {
		return Ref{}, Refuse("%q is not a valid name in %q: names are lower-case letters, digits, - and .", name, text)
	}
	return Ref{Kind: kind, Namespace: namespace, Name: name}, nil
}

// DatabaseKinds are the kinds of target that name a database.
func DatabaseKinds() []string {
	return []string{KindStatefulSet, KindPod, KindRedis, KindCluster, KindWorkload}
}
