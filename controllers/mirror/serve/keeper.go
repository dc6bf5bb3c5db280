package serve

import (
	"encoding/json"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/mirror"
	"github.com/ballast-ops/ballast/internal/kube"
)

// mostRemembered bounds the lists that clients have left unfinished, and the subsets that are tracked.
const mostRemembered = 200

// keeper puts what passes by into the mirror.
type keeper struct {
	mirror *mirror.Mirror

	mu sync.Mutex
	// unfinished holds the pages so far, by the token that asks for the next.
	unfinished map[string]*mirror.List
	// reached is the version up to which a subset is known with no gap.
	reached map[kube.Subset]string
}

func newKeeper(into *mirror.Mirror) *keeper {
	return &keeper{mirror: into, unfinished: map[string]*mirror.List{}, reached: map[kube.Subset]string{}}
}

// envelope is an object, a list or a table.
type envelope struct {
	Kind     string `json:"kind"`
	Metadata struct {
		ResourceVersion, Continue string
		Annotations               map[string]string
	} `json:"metadata"`
	Items []json.RawMessage `json:"items"`
	Rows  []struct {
		Object json.RawMessage `json:"object"`
	} `json:"rows"`
}

// open gives the objects in an answer. It fails if any cannot be read, so that no list is stored
// with a gap.
func open(c *call, body []byte, isList bool) (e envelope, objects []mirror.Copy, ok bool) {
	if json.Unmarshal(body, &e) != nil || e.Kind == "Status" {
		return e, nil, false
	}
	texts := []json.RawMessage{body}
	if isList || e.Kind == asTable {
		texts = e.Items
		for _, row := range e.Rows {
			texts = append(texts, row.Object)
		}
	}
	for _, text := range texts {
		object, err := mirror.CopyOf(c.subset.Resource, strings.TrimSuffix(e.Kind, "List"), text)
		if err != nil {
			return e, nil, false
		}
		objects = append(objects, object)
	}
	return e, objects, true
}

func (k *keeper) keep(c *call, body []byte) {
	isList := c.kind == mirror.Read && c.name == ""
	e, objects, ok := open(c, body, isList)
	if !ok {
		return
	}
	var list *mirror.List
	if isList {
		list = k.pagesBefore(c)
	}
	if list != nil {
		list.Objects, list.Version = append(list.Objects, objects...), e.Metadata.ResourceVersion
	}
	if list != nil && e.Metadata.Continue == "" {
		k.listed(c.subset, *list)
		return
	}
	for _, object := range objects {
		k.mirror.Put(c.subset, object)
	}
	if list != nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		remember(k.unfinished, c.URL.Path+c.subset.Labels+c.subset.Fields+e.Metadata.Continue, list)
	}
}

// pagesBefore is nil for a later page of a list whose start did not come this way.
func (k *keeper) pagesBefore(c *call) *mirror.List {
	token := c.query.Get("continue")
	if token == "" {
		list := &mirror.List{}
		if c.query.Get("resourceVersionMatch") == string(metav1.ResourceVersionMatchExact) {
			return nil
		} else if c.query.Get("resourceVersion") == "" {
			list.Begun = c.began
		}
		return list
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	key := c.URL.Path + c.subset.Labels + c.subset.Fields + token
	defer delete(k.unfinished, key)
	return k.unfinished[key]
}

func remember[K comparable, V any](in map[K]V, key K, value V) {
	if _, known := in[key]; !known && len(in) >= mostRemembered {
		clear(in)
	}
	in[key] = value
}

func (k *keeper) listed(subset kube.Subset, list mirror.List) {
	k.mirror.Listed(subset, list)
	k.reach(subset, list.Version)
}

func (k *keeper) reach(subset kube.Subset, version string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	remember(k.reached, subset, version)
}
