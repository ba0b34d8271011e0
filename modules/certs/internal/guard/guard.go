// Package guard keeps the addresses that tenants name away from those at which clouds hand out the node's credentials.
package guard

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"syscall"

	"github.com/pintle-dev/pintle/modules/certs/internal/lookup"
)

// metadataServices are those that are not link-local: Amazon's for IPv6, and Alibaba's.
var metadataServices = []netip.Prefix{netip.MustParsePrefix("fd00:ec2::/32"), netip.MustParsePrefix("100.100.100.200/32")}

// Host refuses a link-local or metadata address. A name passes, as it is judged by what it resolves to.
func Host(host string) error {
	ip, err := netip.ParseAddr(host)
	ip = ip.Unmap().WithZone("")
	isMetadata := slices.ContainsFunc(metadataServices, func(service netip.Prefix) bool { return service.Contains(ip) })
	if err == nil && (ip.IsLinkLocalUnicast() || isMetadata) {
		return fmt.Errorf("%s is a link-local or metadata address, which an issuer may not name", host)
	}
	return nil
}

// Control is for a net.Dialer, which calls it with each address that a name resolves to, before it connects.
func Control(_, address string, _ syscall.RawConn) error {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return err
	}
	return Host(host)
}

// Dial guards an app's own way to dial, which resolves names out of sight.
func Dial(dial lookup.Dial) lookup.Dial {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if err := Control(network, address, nil); err != nil {
			return nil, err
		}
		return dial(ctx, network, address)
	}
}

// Proxy is http.ProxyFromEnvironment for a guarded client. Behind a proxy, the dialer never sees the target.
func Proxy(request *http.Request) (*url.URL, error) {
	if err := Host(request.URL.Hostname()); err != nil {
		return nil, err
	}
	return http.ProxyFromEnvironment(request)
}
