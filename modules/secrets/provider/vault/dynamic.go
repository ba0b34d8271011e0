package vault

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

func (c *client) Issue(ctx context.Context, raw json.RawMessage) (map[string][]byte, time.Duration, error) {
	var spec struct {
		Path, Method, ResultType string
		Parameters               json.RawMessage
		GetParameters            url.Values
		AllowEmptyResponse       bool
	}
	if err := json.Unmarshal(raw, &spec); err != nil {
		return nil, 0, err
	}
	r := request{method: cmp.Or(spec.Method, http.MethodGet), path: spec.Path, body: spec.Parameters}
	if r.method == http.MethodGet {
		r.query, r.body = spec.GetParameters, nil
	}
	answer, t, err := c.callAs(ctx, r)
	if errors.Is(err, provider.ErrNotFound) || err == nil && len(answer.raw) == 0 {
		if spec.AllowEmptyResponse {
			return nil, 0, nil
		}
		return nil, 0, errors.New("the reply is empty, and allowEmptyResponse is not set")
	} else if err != nil {
		return nil, 0, err
	}

	result, seconds, leased := []byte(answer.Data), answer.Lease, answer.LeaseID != ""
	var granted struct {
		Seconds int64 `json:"lease_duration"`
	}
	if json.Unmarshal(answer.Auth, &granted) == nil && granted.Seconds > 0 {
		seconds, leased = granted.Seconds, true
	}
	switch spec.ResultType {
	case "Auth":
		result = answer.Auth
	case "Raw":
		result = answer.raw
	}
	values, err := secret{result}.Map("")
	if err != nil || !leased {
		return values, 0, err
	}
	if c.login == nil {
		t.expires = c.fixedTokenExpiry(ctx)
	}
	life := time.Duration(seconds) * time.Second
	if left := max(time.Until(t.expires), time.Second); !t.expires.IsZero() && (life == 0 || left < life) {
		life = left
	}
	return values, life, nil
}

// fixedTokenExpiry is zero if the token does not expire, or may not look itself up.
func (c *client) fixedTokenExpiry(ctx context.Context) time.Time {
	var self struct{ TTL int64 }
	if answer, err := c.call(ctx, lookupSelf); err != nil || json.Unmarshal(answer.Data, &self) != nil || self.TTL == 0 {
		return time.Time{}
	}
	return time.Now().Add(time.Duration(self.TTL) * time.Second)
}
