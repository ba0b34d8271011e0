package vault

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/pintle-dev/pintle/modules/secrets/internal/guard"
	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

// client never revokes a token: that would end the leases that were issued under it.
type client struct {
	config
	http  *http.Client
	login *login // nil with a fixed token, or none

	loggingIn chan struct{} // a lock that a context can give up on; it guards the rest
	token     token
	failure   error
	failedAt  time.Time
}

type token struct {
	value            string
	replace, expires time.Time // zero for never
}

type reply struct {
	raw      []byte
	Data     json.RawMessage `json:"data"`
	Auth     json.RawMessage `json:"auth"`
	Lease    int64           `json:"lease_duration"`
	LeaseID  string          `json:"lease_id"`
	Errors   []string        `json:"errors"`
	Warnings []string        `json:"warnings"`
}

type request struct {
	method, path string
	query        url.Values
	body         []byte
}

var (
	errDenied    = guard.StatusError(http.StatusForbidden)
	errMalformed = errors.New("the reply is not one of Vault's")
	lookupSelf   = request{method: http.MethodGet, path: "auth/token/lookup-self"}
)

func (c *client) send(ctx context.Context, namespace, token string, r request) (*reply, error) {
	segments := strings.FieldsFunc(r.path, func(r rune) bool { return r == '/' })
	for i, segment := range segments {
		if segment == "." || segment == ".." {
			return nil, errors.New(`a path may not hold "." or ".."`)
		}
		segments[i] = url.PathEscape(segment)
	}
	address := strings.TrimRight(c.Server, "/") + "/v1/" + strings.Join(segments, "/")
	if len(r.query) > 0 {
		address += "?" + r.query.Encode()
	}
	header := http.Header{"X-Vault-Request": {"true"}}
	for name, value := range c.Headers {
		header.Set(name, value)
	}
	for name, value := range map[string]string{"X-Vault-Token": token, "X-Vault-Namespace": namespace} {
		if value != "" {
			header.Set(name, value)
		}
	}
	answer, body, err := guard.Call(ctx, c.http, r.method, address, header, r.body)
	if err != nil {
		return nil, err
	}
	parsed := &reply{raw: body}
	wellFormed := json.Unmarshal(body, parsed) == nil
	switch status := answer.StatusCode; {
	case status == http.StatusNoContent, status == http.StatusOK && wellFormed:
		return parsed, nil
	case status == http.StatusOK:
		return nil, errMalformed
	case status != http.StatusNotFound:
		return nil, guard.StatusError(status)
	case wellFormed && len(parsed.Errors)+len(parsed.Warnings) == 0 && (parsed.Errors != nil || parsed.Data != nil):
		return nil, provider.ErrNotFound
	}
	// A missing mount and a proxy answer 404 too, and must not cause a deletion.
	return nil, fmt.Errorf("%w, and not for a missing secret: check the mount's path and version", guard.StatusError(http.StatusNotFound))
}

func (c *client) authNamespace() string {
	if c.Auth.Namespace != nil {
		return *c.Auth.Namespace
	}
	return c.Namespace
}

// currentToken logs in if there is no token, if it is near its end, or if it is the rejected one.
func (c *client) currentToken(ctx context.Context, rejected string) (token, error) {
	if c.login == nil {
		return c.token, nil
	}
	select {
	case c.loggingIn <- struct{}{}:
		defer func() { <-c.loggingIn }()
	case <-ctx.Done():
		return token{}, guard.Explain(ctx.Err())
	}
	if t := c.token; t.value != "" && t.value != rejected && (t.replace.IsZero() || time.Now().Before(t.replace)) {
		return t, nil
	}
	if c.failure == nil || time.Since(c.failedAt) > time.Second {
		if c.token, c.failure = c.logIn(ctx); c.failure != nil {
			// Not wrapped: a login that is "not found" is no missing secret.
			c.failure, c.failedAt = errors.New("logging in at auth/"+c.login.mount+": "+c.failure.Error()), time.Now()
		}
	}
	return c.token, c.failure
}

func (c *client) logIn(ctx context.Context) (token, error) {
	fields := maps.Clone(c.login.fields)
	var err error
	if fields[c.login.field], err = c.login.credential(ctx); err != nil {
		return token{}, err
	}
	body, _ := json.Marshal(fields) // strings always encode
	start := time.Now()
	answer, err := c.send(ctx, c.authNamespace(), "", request{method: http.MethodPost, path: "auth/" + c.login.mount + "/login", body: body})
	if err != nil {
		return token{}, err
	}
	var granted struct {
		Token   string `json:"client_token"`
		Seconds int64  `json:"lease_duration"`
	}
	if json.Unmarshal(answer.Auth, &granted) != nil || granted.Token == "" {
		return token{}, errMalformed
	}
	t := token{value: granted.Token}
	if life := time.Duration(granted.Seconds) * time.Second; life > 0 {
		t.replace, t.expires = start.Add(life-min(life/5, time.Minute)), start.Add(life)
	}
	return t, nil
}

// callAs returns the token too, since a lease ends with it.
func (c *client) callAs(ctx context.Context, r request) (*reply, token, error) {
	t, err := c.currentToken(ctx, "")
	if err != nil {
		return nil, t, err
	}
	namespace := c.Namespace
	if r.path == lookupSelf.path {
		namespace = c.authNamespace()
	}
	answer, err := c.send(ctx, namespace, t.value, r)
	if c.login == nil || !errors.Is(err, errDenied) {
		return answer, t, err
	}
	// A policy's refusal and a revoked token look alike, and only the second is worth a login.
	if _, lookupErr := c.send(ctx, c.authNamespace(), t.value, lookupSelf); !errors.Is(lookupErr, errDenied) {
		return nil, t, err
	}
	if t, err = c.currentToken(ctx, t.value); err != nil {
		return nil, t, err
	}
	answer, err = c.send(ctx, namespace, t.value, r)
	return answer, t, err
}

func (c *client) call(ctx context.Context, r request) (*reply, error) {
	answer, _, err := c.callAs(ctx, r)
	return answer, err
}

func (c *client) Check(ctx context.Context) error {
	var err error
	if c.login != nil {
		_, err = c.currentToken(ctx, "")
	} else if c.token.value != "" {
		_, err = c.call(ctx, lookupSelf)
	}
	return err
}
