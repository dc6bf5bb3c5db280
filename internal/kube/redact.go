package kube

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const withheld = "(not shown)"

// Redact replaces what may hold a secret: literal environment values, commands and their
// arguments, probe headers, fields named like a password, and annotations that embed a document.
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
			default:
				redact(item, key)
			}
		}
	}
}

func secretField(parent, key, text string) bool {
	key = strings.ToLower(key)
	return key == "value" && (parent == "env" || parent == "httpHeaders") ||
		parent == "annotations" && strings.ContainsAny(text, "{\n") ||
		parent == "terminated" && key == "message" ||
		strings.Contains(key, "password") || strings.Contains(key, "passwd") || strings.HasSuffix(key, "token") ||
		key == "requirepass" || key == "masterauth"
}
