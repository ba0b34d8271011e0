package patch

import (
	"cmp"
	"hash/fnv"
	"slices"

	"github.com/pintle-dev/pintle/internal/codec"
	"github.com/pintle-dev/pintle/internal/codec/scan"
)

const unmatched = -1

// A matcher works out which element of a list each element of its edited copy came from.
// That decides where the fields that the Go type does not know end up.
type matcher struct {
	before, after codec.Value
	key           string
	origins       []int  // by index in after
	taken         []bool // by index in before
	pairs         int
}

// match returns, for each element of after, its index in before or unmatched.
// It tries the surest evidence first, and each step takes time in proportion to the lists' size.
func match(before, after codec.Value, mergeKey string) []int {
	m := matcher{
		before: before, after: after, key: cmp.Or(mergeKey, "name"),
		origins: slices.Repeat([]int{unmatched}, after.Len()), taken: make([]bool, before.Len()),
	}
	if m.byKey(); m.done() {
		return m.origins
	}
	if m.unmoved(); m.done() {
		return m.origins
	}
	from, to := m.leftovers()
	if m.byContent(from, to); m.done() {
		return m.origins
	}
	for _, e := range slices.Concat(from, to) {
		if e != nil {
			e.describe(m.key)
		}
	}
	m.bySimilarity(from, to)
	m.byPosition(from, to)
	return m.origins
}

func (m *matcher) done() bool { return m.pairs == len(m.origins) || m.pairs == len(m.taken) }

func (m *matcher) free(i, n int) bool { return !m.taken[i] && m.origins[n] == unmatched }

func (m *matcher) pair(i, n int) {
	m.origins[n], m.taken[i] = i, true
	m.pairs++
}

func (m *matcher) keyOf(list codec.Value, n int) string {
	return list.Index(n).Target().Member(m.key).Text()
}

// byKey pairs elements whose key occurs once in each list.
func (m *matcher) byKey() {
	type sighting struct{ index, inBefore, inAfter int }
	seen := map[string]sighting{}
	for i := range m.taken {
		if key := m.keyOf(m.before, i); key != "" {
			seen[key] = sighting{index: i, inBefore: seen[key].inBefore + 1}
		}
	}
	if len(seen) == 0 {
		return
	}
	for n := range m.origins {
		key := m.keyOf(m.after, n)
		if s, ok := seen[key]; ok {
			s.inAfter++
			seen[key] = s
		}
	}
	for n := range m.origins {
		if s := seen[m.keyOf(m.after, n)]; s.inBefore == 1 && s.inAfter == 1 {
			m.pair(s.index, n)
		}
	}
}

// unmoved pairs equal elements that are as far from the start, or from the end, as they were.
func (m *matcher) unmoved() {
	try := func(i, n int) bool {
		if m.free(i, n) && m.before.Index(i).Same(m.after.Index(n)) {
			m.pair(i, n)
		}
		return m.origins[n] == i
	}
	from, to := len(m.taken), len(m.origins)
	for n := range min(from, to) {
		if !try(n, n) && from != to {
			break
		}
	}
	for back := 1; back <= min(from, to) && try(from-back, to-back); {
		back++
	}
}

// An element is a list element that is still unmatched, as JSON.
type element struct {
	json []byte
	key  string
	// leaves holds a hash of the path and value of each scalar but the key, and shape one of the names at the top.
	leaves []uint64
	shape  uint64
}

// leftovers returns the unmatched elements, and nil in the place of the others.
func (m *matcher) leftovers() (from, to []*element) {
	encode := func(list codec.Value, n int) *element {
		data, _ := list.Index(n).AppendJSON(nil) // Emitting the element reports the error, with its path.
		return &element{json: data, key: m.keyOf(list, n)}
	}
	from, to = make([]*element, len(m.taken)), make([]*element, len(m.origins))
	for i, taken := range m.taken {
		if !taken {
			from[i] = encode(m.before, i)
		}
	}
	for n, origin := range m.origins {
		if origin == unmatched {
			to[n] = encode(m.after, n)
		}
	}
	return from, to
}

func (m *matcher) byContent(from, to []*element) {
	m.byLabel(from, to, func(e *element) string { return string(e.json) })
}

// byLabel pairs, in order, the elements that have the same label, and takes them out of from and to.
func (m *matcher) byLabel(from, to []*element, label func(*element) string) {
	waiting := map[string][]int{}
	for i, e := range from {
		if e != nil && !m.taken[i] {
			l := label(e)
			waiting[l] = append(waiting[l], i)
		}
	}
	delete(waiting, "")
	for n, e := range to {
		if e == nil || m.origins[n] != unmatched {
			continue
		}
		if l := label(e); len(waiting[l]) > 0 {
			i := waiting[l][0]
			m.pair(i, n)
			waiting[l], from[i], to[n] = waiting[l][1:], nil, nil
		}
	}
}

func (e *element) isObject() bool { return scan.At(e.json, 0) == '{' }

func (e *element) describe(key string) {
	if !e.isObject() {
		return
	}
	for name, value := range scan.Members(e.json) {
		e.shape += mix(0, name)
		if string(name) != key {
			e.leaves = appendLeaves(e.leaves, mix(0, name), value)
		}
	}
	slices.Sort(e.leaves)
	e.leaves = slices.Compact(e.leaves)
}

func appendLeaves(leaves []uint64, path uint64, value []byte) []uint64 {
	start := len(leaves)
	switch value[0] {
	case '{':
		for name, member := range scan.Members(value) {
			leaves = appendLeaves(leaves, mix(path, name), member)
		}
	case '[':
		for item := range scan.Elements(value) {
			leaves = appendLeaves(leaves, path, item)
		}
	}
	if len(leaves) == start {
		leaves = append(leaves, mix(path, value))
	}
	return leaves
}

// mix is unseeded, so that the same edit always gives the same patch.
func mix(seed uint64, data []byte) uint64 {
	h := fnv.New64a()
	_, _ = h.Write(data) // never fails
	return seed*0x9e3779b97f4a7c15 + h.Sum64()
}

// similarity is the share of their leaves that two elements have in common.
func similarity(shared, leaves, otherLeaves int) float64 {
	return 2 * float64(shared) / float64(leaves+otherLeaves)
}

// alike is the least similarity at which one element counts as an edit of another.
const alike = 0.5

// bySimilarity pairs the most alike elements first, and then those that still share a key.
// A leaf that many elements have says little, and passing it over keeps the search linear.
func (m *matcher) bySimilarity(from, to []*element) {
	const common = 16
	holders := map[uint64][]int{}
	for i, e := range from {
		if e != nil {
			for _, leaf := range e.leaves {
				holders[leaf] = append(holders[leaf], i)
			}
		}
	}
	type candidate struct {
		i, n  int
		score float64
	}
	var candidates []candidate
	shared := map[int]int{}
	for n, e := range to {
		if e == nil {
			continue
		}
		commonLeaves := 0
		for _, leaf := range e.leaves {
			if len(holders[leaf]) > common {
				commonLeaves++
				continue
			}
			for _, i := range holders[leaf] {
				shared[i]++
			}
		}
		for i, count := range shared {
			count = min(count+commonLeaves, len(from[i].leaves))
			score := similarity(count, len(from[i].leaves), len(e.leaves))
			if e.key != "" && e.key == from[i].key {
				score++
			}
			if score >= alike {
				candidates = append(candidates, candidate{i, n, score})
			}
		}
		shared = map[int]int{} // Clearing one that has grown costs its capacity every time.
	}
	distance := func(c candidate) int { return max(c.i-c.n, c.n-c.i) }
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(b.score, a.score), distance(a)-distance(b), a.n-b.n, a.i-b.i)
	})
	for _, c := range candidates {
		if m.free(c.i, c.n) {
			m.pair(c.i, c.n)
		}
	}
	m.byLabel(from, to, func(e *element) string { return e.key })
}

// byPosition pairs an element with the one whose place it took, if it could be an edit of it.
func (m *matcher) byPosition(from, to []*element) {
	i := 0
	for n, e := range to {
		if i < len(from) && m.free(i, n) && couldBecome(from[i], e) {
			m.pair(i, n)
		}
		if m.origins[n] != unmatched {
			i = m.origins[n] + 1
		}
	}
}

func couldBecome(a, b *element) bool {
	if !a.isObject() || !b.isObject() {
		return scan.At(a.json, 0) == '[' && scan.At(b.json, 0) == '['
	}
	shared := 0
	for _, leaf := range b.leaves {
		if _, found := slices.BinarySearch(a.leaves, leaf); found {
			shared++
		}
	}
	if a.key != "" && b.key != "" { // Under a new key it is a new element, unless little else changed.
		return len(a.leaves)+len(b.leaves) == 0 || similarity(shared, len(a.leaves), len(b.leaves)) >= alike
	}
	return shared > 0 || a.shape == b.shape || len(a.leaves) == 0 || len(b.leaves) == 0
}
