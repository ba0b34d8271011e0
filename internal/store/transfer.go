package store

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pintle-dev/pintle/internal/decl"
	"github.com/pintle-dev/pintle/internal/objfile"
)

// exported is one line of an export.
type exported struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Store      string `json:"store"`
	Key        string `json:"key"`
	// JSON is the value as text, because readers of YAML and JSON round its numbers.
	JSON string `json:"json"`
}

const (
	exportVersion = "store.pintle.dev/v1"
	exportKind    = "Entry"
)

// Export writes entries as JSON, one to a line.
func Export(w io.Writer, entries []Entry) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	for _, e := range entries {
		if !json.Valid(e.Value) || !utf8.Valid(e.Value) {
			return fmt.Errorf("store %s: key %.80q: the value is not JSON", e.Store, e.Key)
		}
		if err := encoder.Encode(exported{exportVersion, exportKind, e.Store, e.Key, string(e.Value)}); err != nil {
			return err
		}
	}
	return nil
}

// Importer turns exports and PeprStores into entries.
type Importer struct {
	// Stores are the app's own. Values for them are checked against their types.
	Stores []decl.Store
	// Pepr maps a Pepr capability to a store, or to "" to leave its keys out. Without
	// an entry, it goes to the only store of the capability of the same name.
	Pepr map[string]string
}

// Read returns the entries in files, or every fault in them.
func (im Importer) Read(paths []string, stdin io.Reader) ([]Entry, error) {
	var entries []Entry
	var errs []error
	empty := true
	seen := map[[2]string][]byte{}
	for doc, err := range objfile.Read(paths, stdin) {
		if empty = false; err != nil {
			errs = append(errs, err)
			continue
		}
		fail := func(err error) { errs = append(errs, &objfile.Error{File: doc.File, Line: doc.Line, Err: err}) }
		for _, e := range im.entriesOf(doc, fail) {
			id := [2]string{e.Store, e.Key}
			earlier, twice := seen[id]
			err := Check(e.Key, e.Value)
			if s := im.store(e.Store); err == nil && s != nil {
				err = s.Check(e.Value)
			}
			if err == nil && twice && !bytes.Equal(earlier, e.Value) {
				err = errors.New("it is given twice, with different values")
			}
			if err != nil {
				fail(fmt.Errorf("store %s: key %.80q: %w", e.Store, e.Key, err))
			} else if !twice {
				seen[id], entries = e.Value, append(entries, e)
			}
		}
	}
	if empty {
		return nil, fmt.Errorf("%s: there is nothing to import", strings.Join(paths, ", "))
	}
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	return entries, nil
}

func (im Importer) store(name string) *decl.Store {
	if i := slices.IndexFunc(im.Stores, func(s decl.Store) bool { return s.Name == name }); i >= 0 {
		return &im.Stores[i]
	}
	return nil
}

func (im Importer) entriesOf(doc objfile.Document, fail func(error)) []Entry {
	switch {
	case doc.APIVersion == "pepr.dev/v1" && doc.Kind == "PeprStore":
		return im.fromPepr(doc, fail)
	case doc.APIVersion != exportVersion || doc.Kind != exportKind:
		fail(fmt.Errorf("%s %s is neither a line of an export nor a PeprStore", doc.APIVersion, doc.Kind))
		return nil
	}
	var line exported
	var value bytes.Buffer
	if json.Unmarshal(doc.JSON, &line) != nil || line.Store == "" || json.Compact(&value, []byte(line.JSON)) != nil {
		fail(errors.New(`an entry needs the strings "store", "key" and "json", and the last must hold JSON`))
		return nil
	}
	return []Entry{{line.Store, line.Key, value.Bytes()}}
}

func (im Importer) fromPepr(doc objfile.Document, fail func(error)) (entries []Entry) {
	var object struct{ Data map[string]*string }
	if json.Unmarshal(doc.JSON, &object) != nil || slices.Contains(slices.Collect(maps.Values(object.Data)), nil) {
		fail(errors.New("the data of a PeprStore must map keys to strings"))
		return nil
	}
	if strings.HasSuffix(doc.Name, "-schedule") {
		fail(fmt.Errorf("%s holds Pepr's schedules, which do not carry over: import only the PeprStore whose name ends in -store", doc.Name))
		return nil
	}
	delete(object.Data, "__pepr_do_not_delete__")
	reported := map[string]bool{}
	for _, stored := range slices.Sorted(maps.Keys(object.Data)) {
		capability, key, ok := im.splitPeprKey(stored)
		if !ok {
			fail(fmt.Errorf("the key %.80q is not of the form CAPABILITY-v2-KEY: start a current Pepr once, which converts it", stored))
			continue
		}
		name, known := im.peprTarget(capability)
		target := im.store(name)
		if known && name == "" || reported[capability] {
			continue
		} else if target == nil {
			reported[capability] = true
			fail(fmt.Errorf("no store of this app is chosen for the Pepr capability %q: pass --pepr %[1]s=CAPABILITY/STORE, or --pepr %[1]s= to leave it out", capability))
			continue
		}
		// Pepr stores only strings, so a module keeps anything else as JSON text.
		text := *object.Data[stored]
		value, err := Encode(&text)
		var parsed bytes.Buffer
		if err != nil {
			fail(err)
			continue
		} else if target.Check(value) != nil && json.Compact(&parsed, []byte(text)) == nil {
			value = parsed.Bytes()
		}
		entries = append(entries, Entry{name, key, value})
	}
	return entries
}

// splitPeprKey prefers the longest known capability, since its name may itself hold "-v2-" or end in "-v2".
func (im Importer) splitPeprKey(stored string) (capability, key string, ok bool) {
	const separator = "-v2-"
	for end := len(stored); ; {
		i := strings.LastIndex(stored[:end], separator)
		if i < 0 {
			return strings.Cut(stored, separator)
		}
		if _, known := im.peprTarget(stored[:i]); known {
			return stored[:i], stored[i+len(separator):], true
		}
		end = i + len(separator) - 1
	}
}

func (im Importer) peprTarget(capability string) (name string, known bool) {
	if name, known = im.Pepr[capability]; known {
		return name, true
	}
	for _, s := range im.Stores {
		if strings.HasPrefix(s.Name, capability+"/") {
			if known {
				return "", false
			}
			name, known = s.Name, true
		}
	}
	return name, known
}

// Import stores entries, and returns how many it has. Unless overwrite is set, it
// writes nothing when a key already has another value. It is safe to run again.
func (c *Client) Import(ctx context.Context, entries []Entry, overwrite bool) (int, error) {
	differs := errors.New("it has another value: pass --overwrite to replace it")
	var errs []error
	for _, e := range entries {
		if overwrite {
			break
		}
		have, err := c.Store(e.Store).Get(ctx, e.Key)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return 0, err
		} else if err == nil && !bytes.Equal(have, e.Value) {
			errs = append(errs, fmt.Errorf("store %s: key %.80q: %w", e.Store, e.Key, differs))
		}
	}
	if len(errs) > 0 {
		return 0, errors.Join(errs...)
	}
	for i, e := range entries {
		if err := c.Store(e.Store).Update(ctx, e.Key, func(have []byte, found bool) ([]byte, error) {
			if found && !overwrite && !bytes.Equal(have, e.Value) {
				return nil, differs
			}
			return e.Value, nil
		}); err != nil {
			return i, err
		}
	}
	return len(entries), nil
}
