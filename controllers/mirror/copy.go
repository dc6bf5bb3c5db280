package mirror

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// Copy is one object on its way into the mirror.
type Copy struct {
	name    state.Name
	uid     string
	version int64
	// Either body is ready, or it is made from object when it turns out to be needed.
	body   []byte
	object metav1.Object
}

func copyOf(object metav1.Object) Copy {
	return Copy{name: kube.NameOf(object), uid: string(object.GetUID()), version: versionOf(object.GetResourceVersion()), object: object}
}

// CopyOf reads an object as the server sent it. An item of a list does not say its kind, so kind
// stands in.
func CopyOf(resource schema.GroupVersionResource, kind string, text []byte) (Copy, error) {
	var outline metav1.PartialObjectMetadata
	if err := json.Unmarshal(text, &outline); err != nil {
		return Copy{}, err
	}
	if outline.Name == "" {
		return Copy{}, errors.New("the object has no name")
	}
	c := copyOf(&outline)
	body, err := storable(resource, kind, text)
	c.object, c.body = nil, body
	return c, err
}

// versionOf is zero for a version that is no number, as some aggregated servers give.
func versionOf(text string) int64 {
	version, _ := strconv.ParseInt(text, 10, 64)
	return version
}

func (c Copy) encode(resource schema.GroupVersionResource) ([]byte, error) {
	if c.object == nil {
		return c.body, nil
	}
	text, err := json.Marshal(c.object)
	if err != nil {
		return nil, fmt.Errorf("cannot encode %s %s: %w", resource.Resource, c.name, err)
	}
	kind := ""
	if typed, ok := c.object.(runtime.Object); ok {
		if kinds, _, err := scheme.Scheme.ObjectKinds(typed); err == nil {
			kind = kinds[0].Kind
		}
	}
	return storable(resource, kind, text)
}

func storable(resource schema.GroupVersionResource, kind string, text []byte) ([]byte, error) {
	var object map[string]any
	if err := utiljson.Unmarshal(text, &object); err != nil {
		return nil, err
	}
	strip(resource, object)
	if object["kind"] == nil {
		object["apiVersion"], object["kind"] = resource.GroupVersion().String(), kind
	}
	return json.Marshal(object)
}

// subsetKey is a subset as the tables spell it.
type subsetKey struct{ resource, selector, namespace string }

func keyOf(subset kube.Subset) subsetKey {
	p := subsetKey{resource: resourceKey(subset.Resource), namespace: subset.Namespace}
	if subset.Labels+subset.Fields != "" {
		p.selector = subset.Labels + "|" + subset.Fields
	}
	return p
}

func resourceKey(r schema.GroupVersionResource) string {
	return r.Group + "/" + r.Version + "/" + r.Resource
}
