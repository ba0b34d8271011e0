package proto

import (
	"reflect"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Unmarshal gives what into.Unmarshal(data) would. into must point to a zero
// value. The result does not alias data.
func Unmarshal(data []byte, into Message) error {
	target := reflect.ValueOf(into)
	if p := planOf(target.Type().Elem()); p.op == opStruct {
		var d decoder
		if d.message(p, target.UnsafePointer(), data) {
			return nil
		}
		target.Elem().SetZero()
	}
	return into.Unmarshal(data)
}

// A decoder's methods report false for anything out of the ordinary.
type decoder struct{ chunk []byte }

// keep copies b into a string. A chunk is small, as any of its strings keeps all of it alive.
func (d *decoder) keep(b []byte) string {
	const chunkSize, longestShared = 512, 128
	if len(b) == 0 || len(b) > longestShared {
		return string(b)
	}
	if len(b) > cap(d.chunk)-len(d.chunk) {
		d.chunk = make([]byte, 0, chunkSize)
	}
	start := len(d.chunk)
	d.chunk = append(d.chunk, b...)
	return unsafe.String(&d.chunk[start], len(b))
}

func varint(data []byte) (value uint64, size int) {
	if len(data) > 0 && data[0] < 0x80 {
		return uint64(data[0]), 1
	}
	return protowire.ConsumeVarint(data)
}

// next reads one field. n is its value if it is a number, and otherwise the
// length of the content that ends at end. end is negative for bad input.
func next(data []byte) (tag, n uint64, end int) {
	tag, tagSize := varint(data)
	if tagSize < 0 || tag>>3 == 0 || tag>>3 > uint64(protowire.MaxValidNumber) {
		return 0, 0, -1
	}
	n, size := varint(data[tagSize:])
	switch end = tagSize + size; {
	case size < 0:
	case protowire.Type(tag&7) == protowire.VarintType:
		return tag, n, end
	case protowire.Type(tag&7) == protowire.BytesType && n <= uint64(len(data)-end):
		return tag, n, end + int(n)
	}
	return 0, 0, -1
}

// run counts the fields with this tag at the start of data.
func run(data []byte, tag uint64) int {
	count := 0
	for t, _, end := next(data); t == tag; t, _, end = next(data) {
		count++
		data = data[end:]
	}
	return count
}

type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

func (d *decoder) message(p *plan, base unsafe.Pointer, data []byte) bool {
	for len(data) > 0 {
		tag, n, end := next(data)
		if end < 0 {
			return false
		}
		from := data
		if data = data[end:]; tag>>3 >= uint64(len(p.fields)) || p.fields[tag>>3].plan == nil {
			continue
		}
		f := &p.fields[tag>>3]
		if (f.op >= opString) != (protowire.Type(tag&7) == protowire.BytesType) {
			return false
		}
		at := unsafe.Add(base, f.offset)
		if f.pointer {
			if *(*unsafe.Pointer)(at) == nil {
				*(*unsafe.Pointer)(at) = reflect.New(f.typ).UnsafePointer()
			}
			at = *(*unsafe.Pointer)(at)
		} else if f.slice != nil {
			s := (*sliceHeader)(at)
			if s.len == s.cap {
				reflect.NewAt(f.slice, at).Elem().Grow(run(from, tag))
			}
			at = unsafe.Add(s.data, uintptr(s.len)*f.size)
			s.len++
		}
		switch f.op {
		case opBool:
			*(*bool)(at) = n != 0
		case opInt32:
			*(*int32)(at) = int32(n)
		case opInt64:
			*(*int64)(at) = int64(n)
		case opString:
			*(*string)(at) = d.keep(from[end-int(n) : end])
		default:
			if !d.composite(f.plan, at, from[end-int(n):end]) {
				return false
			}
		}
	}
	return true
}

func (d *decoder) composite(p *plan, at unsafe.Pointer, content []byte) bool {
	switch p.op {
	case opStruct:
		return d.message(p, at, content)
	case opTime:
		return (*metav1.Time)(at).Unmarshal(content) == nil
	case opMethod:
		return reflect.NewAt(p.typ, at).Interface().(Message).Unmarshal(content) == nil
	}
	key, rest, hasKey := cut(content, 1)
	value, rest, hasValue := cut(rest, 2)
	if !hasKey || !hasValue || len(rest) > 0 {
		return false
	}
	if p.op == opStringMap {
		put((*map[string]string)(at), d.keep(key), d.keep(value))
		return true
	}
	text, rest, ok := cut(value, 1)
	quantity, err := resource.ParseQuantity(d.keep(text))
	put((*corev1.ResourceList)(at), corev1.ResourceName(d.keep(key)), quantity)
	return ok && len(rest) == 0 && err == nil
}

// cut takes a length-prefixed field with this number off the front of data.
func cut(data []byte, number protowire.Number) (content, rest []byte, ok bool) {
	tag, n, end := next(data)
	if tag != protowire.EncodeTag(number, protowire.BytesType) {
		return nil, nil, false
	}
	return data[end-int(n) : end], data[end:], true
}

func put[M ~map[K]V, K comparable, V any](m *M, key K, value V) {
	if *m == nil {
		*m = M{}
	}
	(*m)[key] = value
}
