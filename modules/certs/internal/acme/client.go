// Package acme is an RFC 8555 client whose every call is one step. It never sleeps or
// polls: what the CA says about waiting is returned, for the caller to set a timer by.
package acme

import (
	"bytes"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
)

const (
	maxBody       = 1 << 20
	maxNonces     = 64
	nonceAttempts = 10
	directoryAge  = time.Hour
	defaultPause  = time.Minute
	longestPause  = 7 * 24 * time.Hour
)

// Problem is an error that the CA reported.
type Problem struct {
	Type        string    `json:"type"`
	Detail      string    `json:"detail"`
	Status      int       `json:"status"`
	Subproblems []Problem `json:"subproblems"`
	// RetryAfter is how long the CA asked to be left alone, if it did.
	RetryAfter time.Duration `json:"-"`
}

func (p *Problem) Error() string {
	text := fmt.Sprintf("%s: %s", p.kind(), p.Detail)
	if p.Status != 0 {
		text = fmt.Sprintf("%d %s", p.Status, text)
	}
	for _, sub := range p.Subproblems {
		text += "; " + sub.Detail
	}
	return text
}

func (p *Problem) kind() string { return strings.TrimPrefix(p.Type, "urn:ietf:params:acme:error:") }

// Is reports whether err is a Problem of a kind, such as "badNonce".
func Is(err error, kind string) bool {
	p, ok := errors.AsType[*Problem](err)
	return ok && p.kind() == kind
}

// Refused reports whether the CA said no, so that asking again is pointless.
func Refused(err error) bool {
	p, ok := errors.AsType[*Problem](err)
	return ok && p.Status/100 == 4 && p.RetryAfter == 0 && p.Status != http.StatusRequestTimeout && p.kind() != "badNonce"
}

// Pause returns how long err says to wait, or 0.
func Pause(err error) time.Duration {
	if p, ok := errors.AsType[*Problem](err); ok {
		return p.RetryAfter
	}
	return 0
}

type directory struct {
	NewNonce    string `json:"newNonce"`
	NewAccount  string `json:"newAccount"`
	NewOrder    string `json:"newOrder"`
	RenewalInfo string `json:"renewalInfo"`
	Meta        struct {
		Profiles map[string]string `json:"profiles"`
	} `json:"meta"`
}

type pause struct {
	until time.Time
	cause Problem
}

// Client is one account at one CA. It is safe for concurrent use.
type Client struct {
	server string
	key    crypto.Signer
	http   *http.Client

	mu        sync.Mutex
	account   string
	directory *directory
	fetched   time.Time
	nonces    []string
	// A limit on new orders must not hold up those under way, which it does not count.
	paused, ordersPaused pause
}

// New does no I/O. account is the account's URL, or "" until Register.
func New(server, account string, key crypto.Signer, client *http.Client) *Client {
	return &Client{server: server, account: account, key: key, http: client}
}

// Close drops the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

type response struct {
	header http.Header
	body   []byte
}

func (r response) retryAfter() time.Duration {
	value := r.header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 31); err == nil {
		return min(time.Duration(seconds)*time.Second, longestPause)
	}
	if at, err := http.ParseTime(value); err == nil {
		return min(max(time.Until(at), 0), longestPause)
	}
	return 0
}

func decode[T any](r response, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	value := new(T)
	if err := json.Unmarshal(r.body, value); err != nil {
		return nil, errors.New("the server's answer is not the JSON that ACME prescribes")
	}
	return value, nil
}

func (c *Client) pauseOf(url string) *pause {
	if c.directory != nil && url == c.directory.NewOrder {
		return &c.ordersPaused
	}
	return &c.paused
}

func (c *Client) held(url string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range []*pause{&c.paused, c.pauseOf(url)} {
		if left := time.Until(p.until); left > 0 {
			problem := p.cause
			problem.RetryAfter = left
			return &problem
		}
	}
	return nil
}

func (c *Client) send(ctx context.Context, method, url string, body []byte) (response, error) {
	if err := c.held(url); err != nil {
		return response{}, err
	}
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return response{}, err
	}
	request.Header.Set("User-Agent", "pintle-certs")
	if body != nil {
		request.Header.Set("Content-Type", "application/jose+json")
	}
	answer, err := c.http.Do(request)
	if err != nil {
		return response{}, err
	}
	defer answer.Body.Close()
	r := response{header: answer.Header}
	if r.body, err = io.ReadAll(io.LimitReader(answer.Body, maxBody+1)); err != nil {
		return r, err
	} else if len(r.body) > maxBody {
		return r, fmt.Errorf("the answer of %s is larger than 1 MiB", url)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if nonce := r.header.Get("Replay-Nonce"); nonce != "" {
		c.nonces = append(c.nonces[max(0, len(c.nonces)-maxNonces):], nonce)
	}
	if answer.StatusCode < 300 {
		return r, nil
	}
	problem := problemOf(answer.StatusCode, r)
	if problem.RetryAfter > 0 {
		p := pause{time.Now().Add(problem.RetryAfter), *problem}
		// A long limit on new orders is for some names or one domain, and others may still pass.
		if target := c.pauseOf(url); target == &c.paused || problem.RetryAfter <= time.Hour {
			*target = p
		}
	}
	return r, problem
}

// problemOf quotes only a body that is an ACME problem: an issuer can name any URL,
// and must not be a way to read what other servers answer.
func problemOf(status int, r response) *Problem {
	var p Problem
	if json.Unmarshal(r.body, &p) != nil || !strings.HasPrefix(p.Type, "urn:ietf:params:acme:error:") {
		p = Problem{Type: http.StatusText(status), Detail: "the answer is not an ACME problem document"}
	}
	p.Status = status
	if limited := status == http.StatusTooManyRequests || p.kind() == "rateLimited"; limited || status >= 500 {
		if p.RetryAfter = r.retryAfter(); limited && p.RetryAfter == 0 {
			p.RetryAfter = defaultPause
		}
	}
	return &p
}

func (c *Client) discover(ctx context.Context) (*directory, error) {
	c.mu.Lock()
	d, fetched := c.directory, c.fetched
	c.mu.Unlock()
	if d != nil && time.Since(fetched) < directoryAge {
		return d, nil
	}
	d, err := decode[directory](c.send(ctx, http.MethodGet, c.server, nil))
	if Refused(err) { // about the URL, so it must not read as a verdict on an order
		return nil, fmt.Errorf("reading the directory %s: %s", c.server, err.Error())
	} else if err != nil {
		return nil, fmt.Errorf("reading the directory %s: %w", c.server, err)
	}
	if d.NewNonce == "" || d.NewAccount == "" || d.NewOrder == "" {
		return nil, fmt.Errorf("%s is not an ACME directory", c.server)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.directory, c.fetched = d, time.Now()
	return d, nil
}

func (c *Client) nonce(ctx context.Context) (string, error) {
	for range nonceAttempts {
		c.mu.Lock()
		if last := len(c.nonces) - 1; last >= 0 {
			nonce := c.nonces[last]
			c.nonces = c.nonces[:last]
			c.mu.Unlock()
			return nonce, nil
		}
		c.mu.Unlock()
		d, err := c.discover(ctx)
		if err == nil {
			_, err = c.send(ctx, http.MethodHead, d.NewNonce, nil)
		}
		if err != nil {
			return "", err
		}
	}
	return "", errors.New("the CA sends no nonce")
}

func algorithmOf(key crypto.Signer) (jose.SignatureAlgorithm, error) {
	switch key := key.(type) {
	case *rsa.PrivateKey:
		return jose.RS256, nil
	case *ecdsa.PrivateKey:
		return map[int]jose.SignatureAlgorithm{256: jose.ES256, 384: jose.ES384, 521: jose.ES512}[key.Params().BitSize], nil
	}
	return "", errors.New("an account key must be RSA or ECDSA")
}

func sign(key jose.SigningKey, options *jose.SignerOptions, payload []byte) ([]byte, error) {
	signer, err := jose.NewSigner(key, options)
	if err != nil {
		return nil, err
	}
	signed, err := signer.Sign(payload)
	if err != nil {
		return nil, err
	}
	return []byte(signed.FullSerialize()), nil
}

// postAs signs as an account, or with the bare key when account is "".
func (c *Client) postAs(ctx context.Context, account, url string, payload []byte) (r response, err error) {
	algorithm, err := algorithmOf(c.key)
	if err != nil {
		return r, err
	}
	for range nonceAttempts {
		var nonce string
		if nonce, err = c.nonce(ctx); err != nil {
			return r, err
		}
		options := (&jose.SignerOptions{EmbedJWK: account == ""}).WithHeader("url", url).WithHeader("nonce", nonce)
		var body []byte
		if body, err = sign(jose.SigningKey{Algorithm: algorithm, Key: jose.JSONWebKey{Key: c.key, KeyID: account}}, options, payload); err != nil {
			return r, err
		}
		if r, err = c.send(ctx, http.MethodPost, url, body); !Is(err, "badNonce") {
			break
		}
	}
	return r, err
}

func (c *Client) post(ctx context.Context, url string, payload []byte) (response, error) {
	c.mu.Lock()
	account := c.account
	c.mu.Unlock()
	return c.postAs(ctx, account, url, payload)
}

// read is ACME's POST-as-GET.
func (c *Client) read(ctx context.Context, url string) (response, error) {
	return c.post(ctx, url, []byte{})
}
