// Package pack stores byte strings as differences from similar ones.
//
// A Packer keeps its first input as the root. The first member of each Family
// is stored against the root and becomes the base of the other members, so a
// read undoes at most two differences.
package pack

import (
	"slices"
	"sync"
	"weak"

	"github.com/klauspost/compress/s2"
)

// The first byte of a blob's data says how to read the rest.
const (
	plain = iota
	compressed
)

// Blob is an immutable stored byte string.
type Blob struct {
	base *Blob
	data []byte
}

// Plain stores a copy of data as it is.
func Plain(data []byte) Blob { return Blob{data: join(plain, data)} }

func join(mode byte, data []byte) []byte {
	out := make([]byte, 1+len(data))
	out[0] = mode
	copy(out[1:], data)
	return out
}

// Size is the number of bytes that the blob holds apart from its base.
func (b Blob) Size() int { return len(b.data) }

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// Read calls f with the blob's content, which f must neither change nor keep.
func (b Blob) Read(f func([]byte) error) error {
	if b.data[0] == plain {
		return f(b.data[1:])
	}
	buf := buffers.Get().(*[]byte)
	defer buffers.Put(buf)
	size, err := s2.DecodedLen(b.data[1:])
	if err != nil {
		return err
	}
	// s2 copies a dictionary that has fewer than 16 bytes to spare.
	*buf = slices.Grow((*buf)[:0], size+16)[:size]
	if b.base == nil {
		_, err = s2.Decode(*buf, b.data[1:])
	} else {
		err = b.base.Read(func(base []byte) error {
			_, err := s2.MakeDict(base, nil).Decode(*buf, b.data[1:])
			return err
		})
	}
	if err != nil {
		return err
	}
	return f(*buf)
}

// Packer compresses the objects of one kind. The zero value is ready to use.
// It is not safe for concurrent use; the blobs that it returns are.
type Packer struct {
	root *Blob
	// last is weak, so that an idle Packer holds no table.
	last weak.Pointer[dictionary]
}

// dictionary is a base that is ready to encode against. Making one takes a table of 32 KB.
type dictionary struct {
	*s2.Dict
	base *Blob
}

// Family is a group of objects that are likely to be alike.
type Family struct{ base *Blob }

// Pack stores data as a member of f. neighbour, if not nil, is another recent
// member: when it is a far better likeness than the family's base, it takes
// the base's place, so that compression follows objects as they drift.
func (p *Packer) Pack(f *Family, data []byte, neighbour *Blob) Blob {
	switch {
	case !fitsDictionary(data):
		if small := s2.Encode(nil, data); len(small) < len(data) {
			return Blob{data: join(compressed, small)}
		}
		return Plain(data)
	case p.root == nil:
		p.root = plainBase(data)
		f.base = p.root
		return *p.root
	case f.base == nil:
		f.base = new(p.against(p.root, data))
		return *f.base
	}
	blob := p.against(f.base, data)
	if neighbour != nil && blob.Size() > len(data)/6 {
		_ = neighbour.Read(func(content []byte) error {
			if !fitsDictionary(content) {
				return nil
			}
			if closer := difference(s2.MakeDict(content, nil), data); 2*len(closer) < blob.Size() {
				f.base = p.rebase(content)
				blob = Blob{base: f.base, data: closer}
			}
			return nil
		})
	}
	return blob
}

// rebase keeps a small base as it is: undoing it would be a large part of each read, and save little.
func (p *Packer) rebase(content []byte) *Blob {
	const smallBase = 2048
	if len(content) <= smallBase {
		return plainBase(content)
	}
	return new(p.against(p.root, content))
}

// plainBase leaves the 16 spare bytes without which s2 copies a dictionary.
func plainBase(data []byte) *Blob { return &Blob{data: slices.Grow(join(plain, data), 16)} }

func fitsDictionary(data []byte) bool {
	return len(data) >= s2.MinDictSize && len(data) <= s2.MaxDictSize
}

func (p *Packer) against(base *Blob, data []byte) Blob {
	d := p.last.Value()
	if d == nil || d.base != base {
		d = &dictionary{base: base}
		if base.Read(func(content []byte) error {
			d.Dict = s2.MakeDict(append(make([]byte, 0, len(content)+16), content...), nil)
			return nil
		}) != nil {
			return Plain(data)
		}
		p.last = weak.Make(d)
	}
	return Blob{base: base, data: difference(d.Dict, data)}
}

func difference(base *s2.Dict, data []byte) []byte {
	buf := buffers.Get().(*[]byte)
	defer buffers.Put(buf)
	*buf = base.Encode(*buf, data)
	return join(compressed, *buf)
}
