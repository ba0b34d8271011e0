package vault

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"time"

	"github.com/pintle-dev/pintle/modules/secrets/internal/api"
	"github.com/pintle-dev/pintle/modules/secrets/internal/jsonvalue"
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

	seconds, leased := answer.Lease, answer.LeaseID != ""
	var granted struct {
		Seconds int64 `json:"lease_duration"`
	}
	if json.Unmarshal(answer.Auth, &granted) == nil && granted.Seconds > 0 {
		seconds, leased = granted.Seconds, true
	}
	values, err := valuesOf(answer, spec.ResultType)
	if err != nil || !leased {
		return values, 0, err
	}
	if c.login == nil {
		t.issued = time.Now()
		t.life, _ = c.fixedTokenLife(ctx) // A token that may not look itself up counts as lasting.
	}
	life := time.Duration(seconds) * time.Second
	if left := max(t.life-time.Since(t.issued), time.Second); t.life > 0 && (life == 0 || left < life) {
		life = left
	}
	return values, life, nil
}

// The members that External Secrets Operator gives for the result types Auth and Raw, with the value of one that Vault leaves out.
var (
	authMembers = map[string]any{
		"client_token": "", "accessor": "", "policies": nil, "token_policies": nil, "identity_policies": nil, "metadata": nil,
		"orphan": false, "entity_id": "", "lease_duration": 0.0, "renewable": false, "mfa_requirement": nil,
	}
	rawMembers = map[string]any{"request_id": "", "lease_id": "", "lease_duration": 0.0, "renewable": false, "data": nil, "warnings": nil}
)

func shaped(reply, members map[string]any) map[string]any {
	result := maps.Clone(members)
	for name := range members {
		if value := reply[name]; value != nil {
			result[name] = value
		}
	}
	return result
}

// valuesOf returns no values if the reply lacks the part that is asked for.
func valuesOf(answer *reply, resultType string) (map[string][]byte, error) {
	whole, err := jsonvalue.Object(answer.raw)
	if err != nil {
		return nil, errMalformed
	}
	auth, hasAuth := whole["auth"].(map[string]any)
	switch {
	case resultType == "Raw":
		result := shaped(whole, rawMembers)
		if hasAuth {
			result["auth"] = shaped(auth, authMembers)
		}
		for _, optional := range []string{"wrap_info", "mount_type"} {
			if value := whole[optional]; value != nil && value != "" {
				result[optional] = value
			}
		}
		return jsonvalue.Members(result), nil
	case resultType == "Auth" && hasAuth:
		return jsonvalue.Members(shaped(auth, authMembers)), nil
	case resultType == "Auth" || whole["data"] == nil:
		return nil, nil
	}
	return provider.JSON(answer.Data).Map("")
}
