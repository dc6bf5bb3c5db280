package kube

import (
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const withheld = "(not shown)"

// plainAnnotations begin the names of the annotations whose values are known to hold no secret.
var plainAnnotations = []string{
	"ballast.ops/", "fault.ballast.ops/", "experiment.chaos-mesh.org/", "chaos-mesh.chaos-mesh.org/",
	"apps.kubeblocks.io/last-role-", "spec.tidb.pingcap.com/", "status.tidb.pingcap.com/",
	"volume.beta.kubernetes.io/", "volume.kubernetes.io/", "pv.kubernetes.io/", "storageclass.kubernetes.io/",
	"deployment.kubernetes.io/", "meta.helm.sh/", "argocd.argoproj.io/tracking-id",
}

// IsPlainAnnotation reports whether an annotation's value may be shown and stored.
func IsPlainAnnotation(name string) bool {
	// That one is a hash of a spec, from which a weak password could be guessed.
	return name != "ballast.ops/applied" && slices.ContainsFunc(plainAnnotations, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// Redact replaces what may hold a secret: literal environment values, commands and their
// arguments, the headers and queries of probes and hooks, fields named like a password, and the
// values of annotations that ballast does not know.
func Redact(object *unstructured.Unstructured) {
	trimMeta(object)
	redact(object.Object, "")
}

// redact walks JSON of any kind; parent is the name of the field that holds value.
func redact(value any, parent string) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			redact(item, parent)
		}
	case map[string]any:
		for key, item := range value {
			text, isText := item.(string)
			switch {
			case key == "args" || key == "command":
				value[key] = []any{withheld}
			case isText && secretField(parent, key, text):
				value[key] = withheld
			case isText && parent == "httpGet" && strings.Contains(text, "?"):
				value[key] = text[:strings.Index(text, "?")+1] + withheld
			default:
				redact(item, key)
			}
		}
	}
}

var secretName = regexp.MustCompile(`(?i)password|passwd|token$|(secret|access|api|private)[-_.]?key$|^(requirepass|masterauth)$`)

func secretField(parent, key, text string) bool {
	return key == "value" && (parent == "env" || parent == "httpHeaders") ||
		parent == "annotations" && (!IsPlainAnnotation(key) || strings.ContainsAny(text, "{\n")) ||
		parent == "terminated" && key == "message" ||
		secretName.MatchString(key)
}
