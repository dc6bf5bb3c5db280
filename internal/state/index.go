package state

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/samber/lo"
	"github.com/tidwall/btree"
)

// Key identifies a row and gives its place in a list.
type Key struct {
	// ID is the object's UID where it has one. The cursor follows it.
	ID       string
	Troubled bool
	// Class is what the row is counted as, if anything.
	Class string
	// Order sorts ahead of the names, for lists in order of time.
	Order                  int64
	Namespace, Group, Name string
}

func (k *Key) compare(other *Key) int {
	switch {
	case k.Troubled && !other.Troubled:
		return -1
	case other.Troubled && !k.Troubled:
		return 1
	case k.Order != other.Order:
		return cmp.Compare(k.Order, other.Order)
	case k.Namespace != other.Namespace:
		return strings.Compare(k.Namespace, other.Namespace)
	case k.Group != other.Group:
		return CompareNames(k.Group, other.Group)
	case k.Name != other.Name:
		return CompareNames(k.Name, other.Name)
	}
	return strings.Compare(k.ID, other.ID)
}

// Row is one line of a list. A row, and all that it points to, is never changed once published.
type Row interface {
	Key() Key
	// Workloads names the Overview lines that the row belongs to.
	Workloads() []Name
	// SearchText is what a filter looks at.
	SearchText() string
}

type entry[T Row] struct {
	key    Key
	search string
	set    string
	row    T
}

// Index keeps rows in list order. A change and a page both cost O(log n); while a filter is set, a
// change also shifts the pointers to the matching rows.
type Index[T Row] struct {
	mu         sync.Mutex
	ordered    *btree.BTreeG[*entry[T]]
	byID       map[string]*entry[T]
	byWorkload map[Name][]*entry[T]
	sets       map[string][]string
	troubled   int
	classes    map[string]int

	// The rows that match the last filter asked for are kept up to date beside the rest.
	filter   string
	matches  func(string) bool
	filtered filtered[T]

	notify    func()
	listeners []func(before, after *T)
}

func newTree[T Row]() *btree.BTreeG[*entry[T]] {
	less := func(a, b *entry[T]) bool { return a.key.compare(&b.key) < 0 }
	return btree.NewBTreeGOptions(less, btree.Options{NoLocks: true})
}

func newIndex[T Row](notify func()) *Index[T] {
	return &Index[T]{
		ordered: newTree[T](), notify: notify,
		byID: map[string]*entry[T]{}, byWorkload: map[Name][]*entry[T]{}, sets: map[string][]string{}, classes: map[string]int{},
	}
}

// OnChange calls listen after each change; before or after is nil for a row that came or went.
// It runs on the writer's goroutine, so it must be quick.
func (x *Index[T]) OnChange(listen func(before, after *T)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.listeners = append(x.listeners, listen)
}

type change[T Row] struct{ before, after *T }

// Put adds or replaces one row. An unchanged row wakes nobody.
func (x *Index[T]) Put(row T) {
	x.edit(func() []change[T] { return x.put(nil, "", row) })
}

// Delete removes one row.
func (x *Index[T]) Delete(id string) {
	x.edit(func() []change[T] {
		if old := x.byID[id]; old != nil {
			x.unlink(old)
			return []change[T]{{before: &old.row}}
		}
		return nil
	})
}

// Replace makes rows the only rows of a set, which the writer names as it likes.
func (x *Index[T]) Replace(set string, rows ...T) {
	x.edit(func() (changes []change[T]) {
		ids := make([]string, len(rows))
		for i, row := range rows {
			ids[i] = row.Key().ID
			changes = x.put(changes, set, row)
		}
		slices.Sort(ids)
		for _, id := range x.sets[set] {
			_, kept := slices.BinarySearch(ids, id)
			if old := x.byID[id]; !kept && old != nil && old.set == set {
				x.unlink(old)
				changes = append(changes, change[T]{before: &old.row})
			}
		}
		x.sets[set] = ids
		if len(ids) == 0 {
			delete(x.sets, set)
		}
		return changes
	})
}

func (x *Index[T]) edit(apply func() []change[T]) {
	x.mu.Lock()
	changes, listeners := apply(), x.listeners
	x.mu.Unlock()
	for _, c := range changes {
		for _, listen := range listeners {
			listen(c.before, c.after)
		}
	}
	if len(changes) > 0 {
		x.notify()
	}
}

func (x *Index[T]) put(changes []change[T], set string, row T) []change[T] {
	key := row.Key()
	var before *T
	if old := x.byID[key.ID]; old != nil {
		old.set = set
		if reflect.DeepEqual(&old.row, &row) {
			return changes
		}
		x.unlink(old)
		before = &old.row
	}
	e := &entry[T]{key: key, search: strings.ToLower(row.SearchText()), set: set, row: row}
	x.byID[key.ID] = e
	x.ordered.Set(e)
	if x.matches != nil && x.matches(e.search) {
		at, _ := find(x.filtered, e)
		x.filtered = slices.Insert(x.filtered, at, e)
	}
	for _, workload := range row.Workloads() {
		x.byWorkload[workload] = append(x.byWorkload[workload], e)
	}
	x.classes[key.Class]++
	if key.Troubled {
		x.troubled++
	}
	return append(changes, change[T]{before, &e.row})
}

func (x *Index[T]) unlink(e *entry[T]) {
	x.classes[e.key.Class]--
	delete(x.byID, e.key.ID)
	x.ordered.Delete(e)
	if at, found := find(x.filtered, e); found {
		x.filtered = slices.Delete(x.filtered, at, at+1)
	}
	for _, workload := range e.row.Workloads() {
		rest := slices.DeleteFunc(x.byWorkload[workload], func(other *entry[T]) bool { return other == e })
		x.byWorkload[workload] = rest
		if len(rest) == 0 {
			delete(x.byWorkload, workload)
		}
	}
	if e.key.Troubled {
		x.troubled--
	}
}

// Get finds a row by its ID.
func (x *Index[T]) Get(id string) (row T, found bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if e := x.byID[id]; e != nil {
		return e.row, true
	}
	return row, false
}

// Of lists the rows of a workload, by name.
func (x *Index[T]) Of(workload Name) []T {
	x.mu.Lock()
	defer x.mu.Unlock()
	entries := x.byWorkload[workload]
	if len(entries) == 0 {
		return nil
	}
	slices.SortFunc(entries, func(a, b *entry[T]) int {
		return cmp.Or(cmp.Compare(a.key.Order, b.key.Order), CompareNames(a.key.Name, b.key.Name), a.key.compare(&b.key))
	})
	rows := make([]T, len(entries))
	for i, e := range entries {
		rows[i] = e.row
	}
	return rows
}

// All lists every row in order.
func (x *Index[T]) All() []T { return x.First(x.Len()) }

// Each yields every row as it is now, in order, without copying it.
func (x *Index[T]) Each(yield func(*T) bool) {
	x.mu.Lock()
	entries := x.ordered.Items()
	x.mu.Unlock()
	for _, e := range entries {
		if !yield(&e.row) {
			return
		}
	}
}

// First lists up to n rows from the top.
func (x *Index[T]) First(n int) []T {
	x.mu.Lock()
	defer x.mu.Unlock()
	return window(x.ordered, 0, n)
}

// Len counts the rows.
func (x *Index[T]) Len() int {
	x.mu.Lock()
	defer x.mu.Unlock()
	return len(x.byID)
}

// Troubled counts the rows that sort first.
func (x *Index[T]) Troubled() int {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.troubled
}

// keepFirst drops the rows past the first n.
func (x *Index[T]) keepFirst(n int) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for x.ordered.Len() > n {
		last, _ := x.ordered.Max()
		x.unlink(last)
	}
}

// Count gives the number of rows of a class.
func (x *Index[T]) Count(class string) int {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.classes[class]
}

// OfAll is Of for several workloads, with each row once.
func (x *Index[T]) OfAll(workloads []Name) []T {
	if len(workloads) == 1 {
		return x.Of(workloads[0])
	}
	rows := lo.UniqBy(lo.FlatMap(workloads, func(workload Name, _ int) []T { return x.Of(workload) }), func(row T) string { return row.Key().ID })
	slices.SortFunc(rows, func(a, b T) int {
		first, second := a.Key(), b.Key()
		return first.compare(&second)
	})
	return rows
}
