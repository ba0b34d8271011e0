package informer

import (
	"encoding/json"
	"fmt"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pintle-dev/pintle/informer/internal/proto"
	"github.com/pintle-dev/pintle/informer/internal/wire"
)

// Projection reduces objects before they are stored. Scopes are equal only if
// they point to the same Projection, so make each one once.
//
// A projected object is incomplete: never send one in an update.
type Projection struct {
	apply func(*format, *wire.Object) (wire.Raw, error)
}

// Project returns a projection that keeps the fields that T has, after reduce
// has changed them; reduce may be nil. It is given each version of an object as
// the server sent it, never its own output. The name, namespace, UID and
// resource version are always kept, and an [Item]'s header is the original's.
// If reduce panics, decoding that one item fails.
func Project[T any](reduce func(*T)) *Projection {
	return &Projection{apply: func(f *format, o *wire.Object) (wire.Raw, error) {
		object := new(T)
		if err := f.decode(o.Raw, object); err != nil {
			return wire.Raw{}, err
		}
		if reduce != nil {
			reduce(object)
		}
		if meta, ok := any(object).(metav1.Object); ok {
			meta.SetName(o.Name)
			meta.SetNamespace(o.Namespace)
			meta.SetUID(types.UID(o.UID))
			meta.SetResourceVersion(o.ResourceVersion)
		}
		if !o.JSON && reflect.TypeOf(object) == f.message {
			data, err := any(object).(proto.Message).Marshal()
			return wire.Raw{Data: data}, err
		}
		data, err := json.Marshal(object)
		if err != nil {
			return wire.Raw{}, err
		}
		reduced, err := wire.Parse(nil, wire.Raw{Data: data, JSON: true}, wire.Trim{ManagedFields: true})
		return reduced.Raw, err
	}}
}

// bodyFor returns the bytes to store for item, and sets its flags to suit them.
func (p *Projection) bodyFor(item *Item, o *wire.Object) []byte {
	if p == nil {
		return o.Data
	}
	var raw wire.Raw
	var err error
	if panicked := guard(func() { raw, err = p.apply(item.format, o) }); panicked != nil {
		err = panicked
	}
	if err != nil {
		item.setFlag(isBroken, true)
		return fmt.Appendf(nil, "the projection failed: %v", err)
	}
	item.setFlag(isJSON, raw.JSON)
	return raw.Data
}
