package serve

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ballast-ops/ballast/controllers/mirror"
)

// selected applies a call's selectors. A field that the mirror does not keep is refused, since
// it would seem to be empty in every object.
func selected(c *call, objects []*unstructured.Unstructured) ([]*unstructured.Unstructured, *metav1.Status) {
	byLabel, err := labels.Parse(c.subset.Labels)
	var byField fields.Selector
	if err == nil {
		byField, err = fields.ParseSelector(c.subset.Fields)
	}
	if err != nil {
		return nil, failure(http.StatusBadRequest, metav1.StatusReasonBadRequest, "the selector cannot be read: %v", err)
	}
	wanted := byField.Requirements()
	for _, term := range wanted {
		if !mirror.Keeps(c.subset.Resource, term.Field) {
			return nil, failure(http.StatusBadRequest, metav1.StatusReasonBadRequest, "the mirror does not keep the field %s, so it cannot select by it", term.Field)
		}
	}
	return slices.DeleteFunc(objects, func(object *unstructured.Unstructured) bool {
		values := fields.Set{}
		for _, term := range wanted {
			// The server leaves out a flag that is false.
			if values[term.Field] = textAt(object, term.Field); values[term.Field] == "" && term.Value == "false" {
				values[term.Field] = "false"
			}
		}
		return !byLabel.Matches(labels.Set(object.GetLabels())) || !byField.Matches(values)
	}), nil
}

// textAt gives the value at a dotted path, or "".
func textAt(object *unstructured.Unstructured, path string) string {
	value, _, _ := unstructured.NestedFieldNoCopy(object.Object, strings.Split(path, ".")...)
	if value == nil {
		return ""
	}
	return strings.Trim(fmt.Sprint(value), "[]")
}
