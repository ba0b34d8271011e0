// Package guard puts limits on providers' HTTP calls, and keeps replies and URLs out of their errors.
package guard

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Limits on one call.
const (
	MaxReply       = 4 << 20
	DefaultTimeout = 30 * time.Second
)

// Network is the operator's rules for providers' calls.
type Network struct {
	// Hosts are patterns such as "*.example.com". With none, every host is allowed.
	Hosts   []string
	Timeout time.Duration
	Dial    func(ctx context.Context, network, address string) (net.Conn, error)
}

// refusal is an error whose text is known to be safe to show.
type refusal string

func (r refusal) Error() string { return string(r) }

// Client returns a client that keeps the rules.
func (n Network) Client(config *tls.Config) *http.Client {
	dial := n.Dial
	if dial == nil {
		dial = (&net.Dialer{Control: func(_, address string, _ syscall.RawConn) error { return checkAddress(address) }}).DialContext
	}
	return &http.Client{
		Timeout:       cmp.Or(n.Timeout, DefaultTimeout),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &transport{hosts: n.Hosts, Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, DialContext: dial, TLSClientConfig: config, ForceAttemptHTTP2: true,
			MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute, MaxResponseHeaderBytes: 1 << 16,
		}},
	}
}

// checkAddress refuses the addresses at which clouds hand out the node's credentials.
func checkAddress(address string) error {
	to, err := netip.ParseAddrPort(address)
	if ip := to.Addr().Unmap(); err == nil && (ip.IsLinkLocalUnicast() || netip.MustParsePrefix("fd00:ec2::/32").Contains(ip)) {
		return refusal("link-local and metadata addresses are refused")
	}
	return err
}

type transport struct {
	*http.Transport
	hosts []string
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	matches := func(pattern string) bool {
		ok, _ := path.Match(strings.ToLower(pattern), strings.ToLower(r.URL.Hostname()))
		return ok
	}
	if len(t.hosts) > 0 && !slices.ContainsFunc(t.hosts, matches) {
		if r.Body != nil {
			r.Body.Close()
		}
		return nil, refusal("the host is not among those that the operator allows")
	}
	reply, err := t.Transport.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(io.LimitReader(reply.Body, MaxReply+1))
	if err != nil {
		return nil, err
	}
	if len(body) > MaxReply {
		return nil, refusal(fmt.Sprintf("the reply is over the limit of %d MiB", MaxReply>>20))
	}
	reply.Body = io.NopCloser(bytes.NewReader(body))
	return reply, nil
}

// Explain says why a call failed. It quotes neither the URL, which may hold a credential, nor the reply.
func Explain(err error) error {
	if safe, ok := errors.AsType[refusal](err); ok {
		return safe
	}
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() || errors.Is(err, context.DeadlineExceeded) {
		return refusal("no reply within the time limit")
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return refusal("the server's name does not resolve")
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return untrusted
	}
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return refusal("the reply was cut short")
	}
	return refusal("the connection failed, or the request or reply was malformed")
}

// Call makes one request, and returns the reply with its body.
func Call(ctx context.Context, client *http.Client, method, address string, header http.Header, body []byte) (*http.Response, []byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return nil, nil, refusal("the method or the URL is not valid")
	}
	request.Header = header
	reply, err := client.Do(request)
	if err != nil {
		return nil, nil, Explain(err)
	}
	defer reply.Body.Close()
	if body, err = io.ReadAll(reply.Body); err != nil {
		return nil, nil, Explain(err)
	}
	return reply, body, nil
}

// StatusError is an HTTP status that was not expected.
type StatusError int

func (s StatusError) Error() string {
	return fmt.Sprintf("the server answered %d %s", int(s), http.StatusText(int(s)))
}

// CheckURL accepts an absolute HTTP or HTTPS URL.
func CheckURL(field, address string) error {
	if u, err := url.Parse(address); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return fmt.Errorf("%s: must be an http or https URL", field)
	}
	return nil
}
