package lookup

import (
	"context"
	"net"
	"os"
	"testing"

	"github.com/miekg/dns"
)

// timedOut is a UDP socket behind a firewall that drops what is sent.
type timedOut struct{ net.Conn }

func (timedOut) Write([]byte) (int, error) { return 0, os.ErrDeadlineExceeded }

func TestAQueryThatUDPDoesNotCarryIsRepeatedOverTCP(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	server := dns.Server{Listener: listener, Handler: dns.HandlerFunc(func(out dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		reply.Answer = []dns.RR{&dns.SOA{Hdr: dns.RR_Header{Name: "test.", Rrtype: dns.TypeSOA, Class: dns.ClassINET}, Ns: ".", Mbox: "."}}
		_ = out.WriteMsg(reply)
	})}
	go func() { _ = server.ActivateAndServe() }()
	// Dial is nil: the resolvers are reached through DialServers alone.
	servers := []string{listener.Addr().String()}
	r := Resolver{Servers: servers, DialServers: func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := net.Dial("tcp", address)
		if network == "udp" && err == nil {
			conn = timedOut{conn}
		}
		return conn, err
	}}
	if zone, err := r.Zone(t.Context(), "a.test."); zone != "test." || err != nil {
		t.Errorf("got %q, %v", zone, err)
	}
}
