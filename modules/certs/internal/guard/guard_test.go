package guard

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"testing"
)

// Only decisions are tested. Nothing here can open a connection.
func TestLinkLocalAndMetadataAddressesAreRefused(t *testing.T) {
	for host, refused := range map[string]bool{
		"169.254.169.254": true, "169.254.0.1": true, "::ffff:169.254.169.254": true, "fe80::1": true, "fe80::1%eth0": true,
		"fd00:ec2::254": true, "fd00:ec2::254%eth0": true, "100.100.100.200": true,
		"10.0.0.1": false, "127.0.0.1": false, "2001:db8::1": false, "ca.test": false,
	} {
		address, passedOn := net.JoinHostPort(host, "80"), false
		_, err := Dial(func(context.Context, string, string) (net.Conn, error) {
			passedOn = true
			return nil, nil
		})(t.Context(), "tcp", address)
		if (err != nil) != refused || passedOn == refused || (Control("tcp", address, nil) != nil) != refused {
			t.Errorf("%s: got %v", host, err)
		}
		if _, err := Proxy(&http.Request{URL: &url.URL{Scheme: "http", Host: address}}); (err != nil) != refused {
			t.Errorf("%s behind a proxy: got %v", host, err)
		}
	}
}
