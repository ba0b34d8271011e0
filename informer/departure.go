package informer

import (
	"context"
	"net/http"
	"net/url"
	"sync"

	"github.com/pintle-dev/pintle/informer/internal/wire"
)

// A departure is an object's removal from a watch with selectors. The server
// sends the same event whether it was deleted or stopped matching, so the first
// handler that is due to hear of it looks the object up. The watch does not
// wait for that, and a scope without handlers never pays for it.
type departure struct {
	stream  *stream
	version string

	mu      sync.Mutex
	verdict EventType
}

// resolve fails only with an error that is worth a retry.
func (d *departure) resolve(ctx context.Context, old *Item) (EventType, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.verdict != "" {
		return d.verdict, nil
	}
	s := d.stream
	lookUp := func(query url.Values) (wire.Page, error) {
		return s.manager.api.list(ctx, s.objectURL(old.key(), query), acceptMetadata("PartialObjectMetadataList"))
	}
	page, err := lookUp(url.Values{"resourceVersion": {d.version}, "resourceVersionMatch": {"NotOlderThan"}})
	if statusOf(err).Code == http.StatusGatewayTimeout { // the server is behind that version, and after a restore stays so
		page, err = lookUp(url.Values{})
	}
	if refusedState(err) != "" {
		// Without proof, say the thing that sets off no cleanup.
		d.verdict = LeftScope
		return d.verdict, nil
	} else if err != nil {
		return "", err
	}
	verdict := Deleted
	for _, raw := range page.Items {
		o, err := wire.Parse(nil, raw, wire.Trim{MetadataOnly: true})
		if err != nil {
			return "", err
		}
		if o.UID == string(old.UID()) {
			verdict = LeftScope
		}
	}
	d.verdict = verdict
	return verdict, nil
}
