package vault

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

// Issue serves VaultDynamicSecret. It also returns how long the values work, or 0 for ever.
func (c *client) Issue(ctx context.Context, spec *api.DynamicSpec) (map[string][]byte, time.Duration, error) {
	r := request{method: spec.Method, path: spec.Path, body: spec.Parameters}
	if r.method == http.MethodGet {
		r.query, r.body = spec.GetParameters, nil
	}
	answer, t, err := c.callAs(ctx, r, token.young)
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
		t.issued, t.life = time.Now(), c.fixedTokenLife(ctx)
	}
	life := time.Duration(seconds) * time.Second
	if left := max(t.life-time.Since(t.issued), time.Second); t.life > 0 && (life == 0 || left < life) {
		life = left
	}
	return values, life, nil
}

// fixedTokenLife is 0 if the token does not expire, or may not look itself up.
func (c *client) fixedTokenLife(ctx context.Context) time.Duration {
	var self struct{ TTL int64 }
	if answer, err := c.call(ctx, lookupSelf); err != nil || json.Unmarshal(answer.Data, &self) != nil {
		return 0
	}
	return time.Duration(self.TTL) * time.Second
}
