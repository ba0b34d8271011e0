package scan

import (
	"errors"
	"iter"
)

// Document validates data as one JSON value and returns it without the space around it.
func Document(data []byte) ([]byte, error) {
	start := Space(data, 0)
	end := Value(data, start, 0)
	if end >= 0 {
		rest := Space(data, end)
		if rest == len(data) {
			return data[start:end], nil
		}
		end = ^rest
	}
	return nil, errors.New(Explain(data, end))
}

// Members yields the names and values of the valid object that data starts with.
// It stops early at bad input.
func Members(data []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for i := Space(data, 1); At(data, i) == '"'; {
			end, plain := String(data, i)
			if end < 0 {
				return
			}
			name := data[i+1 : end-1]
			if !plain {
				name = Unquote(data[i:end])
			}
			i = Space(data, Space(data, end)+1)
			if end = Value(data, i, 0); end < 0 || !yield(name, data[i:end]) {
				return
			}
			if i = Space(data, end); At(data, i) != ',' {
				return
			}
			i = Space(data, i+1)
		}
	}
}

// Elements yields the values of the valid array that data starts with.
// It stops early at bad input.
func Elements(data []byte) iter.Seq[[]byte] {
	return func(yield func(value []byte) bool) {
		for i := Space(data, 1); ; i = Space(data, i+1) {
			end := Value(data, i, 0)
			if end < 0 || !yield(data[i:end]) {
				return
			}
			if i = Space(data, end); At(data, i) != ',' {
				return
			}
		}
	}
}
