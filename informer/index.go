package informer

import (
	"errors"
	"fmt"
	"iter"
	"strings"
)

// Index finds objects by values computed from them. It is built the first time
// that a [Query] or [Informer.AddIndex] names it, and then kept up to date for
// as long as the watch runs. One Index serves any number of informers; it is
// known by its address, so make each one once.
type Index struct {
	values func(*Item) ([]string, error)
}

// NewIndex returns an index on what values returns. values must depend on the
// item alone, be safe for concurrent use, and not read from the cache. While
// it fails for an object, queries on the index report that object.
func NewIndex(values func(*Item) ([]string, error)) *Index {
	return &Index{values: values}
}

// IndexBy is [NewIndex] for a function of the decoded object.
func IndexBy[T any](values func(*T) []string) *Index {
	return NewIndex(func(item *Item) ([]string, error) {
		object := new(T)
		if err := item.Decode(object); err != nil {
			return nil, err
		}
		return values(object), nil
	})
}

// Values returns the values under which the index files an item.
func (x *Index) Values(item *Item) (values []string, err error) {
	if x.values == nil {
		return nil, errors.New("informer: an Index must come from NewIndex or IndexBy")
	}
	if p := guard(func() { values, err = x.values(item) }); p != nil {
		err = p
	}
	if err != nil {
		return nil, fmt.Errorf("indexing %s: %w", item, err)
	}
	return values, nil
}

// indexTable is an Index applied to one store.
type indexTable struct {
	buckets map[string]bucket
	failed  map[*Item]error
}

// A bucket spends no map on a value that only one object has.
type bucket struct {
	one  *Item
	more map[*Item]struct{}
}

// indexEntry is an index function's result, computed before readers are locked out.
type indexEntry struct {
	table  *indexTable
	item   *Item
	values []string
	err    error
}

func (t *indexTable) entry(x *Index, item *Item) indexEntry {
	values, err := x.Values(item)
	return indexEntry{t, item, values, err}
}

func (e indexEntry) add() {
	if e.err != nil {
		e.table.failed[e.item] = e.err
	}
	for _, value := range e.values {
		b := e.table.buckets[value]
		_, filed := b.more[e.item]
		switch {
		case filed || b.one == e.item:
		case b.one == nil:
			b.one = e.item
		case b.more == nil:
			b.more = map[*Item]struct{}{e.item: {}}
		default:
			b.more[e.item] = struct{}{}
		}
		e.table.put(value, b)
	}
}

// put copies the value, which may be cut from a much larger string.
func (t *indexTable) put(value string, b bucket) { t.buckets[strings.Clone(value)] = b }

func (e indexEntry) remove() {
	delete(e.table.failed, e.item)
	for _, value := range e.values {
		b := e.table.buckets[value]
		if b.one == e.item {
			b.one = nil
		}
		delete(b.more, e.item)
		if b.one == nil && len(b.more) == 0 {
			delete(e.table.buckets, value)
		} else {
			e.table.put(value, b)
		}
	}
}

func (t *indexTable) lookup(value string) iter.Seq[*Item] {
	return func(yield func(*Item) bool) {
		b := t.buckets[value]
		if b.one != nil && !yield(b.one) {
			return
		}
		for item := range b.more {
			if !yield(item) {
				return
			}
		}
	}
}
