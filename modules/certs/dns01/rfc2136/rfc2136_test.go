package rfc2136_test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/pintle-dev/pintle/modules/certs/dns01"
	"github.com/pintle-dev/pintle/modules/certs/dns01/rfc2136"
)

// The server says yes to everything and signs nothing, as a middlebox that answers for port 53 may.
func TestAnUnsignedAnswerToASignedUpdateIsNoSuccess(t *testing.T) {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	server := dns.Server{
		PacketConn: socket, MsgAcceptFunc: func(dns.Header) dns.MsgAcceptAction { return dns.MsgAccept },
		Handler: dns.HandlerFunc(func(out dns.ResponseWriter, update *dns.Msg) { _ = out.WriteMsg(new(dns.Msg).SetReply(update)) }),
	}
	go func() { _ = server.ActivateAndServe() }()
	env := dns01.Env{Dial: new(net.Dialer).DialContext}
	env.Secret = func(context.Context, dns01.SecretRef) ([]byte, error) { return []byte("a2V5"), nil }
	for signing, want := range map[string]string{
		``: "<nil>",
		`, "tsigKeyName": "k", "tsigSecretSecretRef": {"name": "a", "key": "b"}`: "without a signature",
	} {
		solver, err := rfc2136.New(rfc2136.Options{}).Parse(fmt.Appendf(nil, `{"nameserver": %q%s}`, socket.LocalAddr(), signing))
		if err != nil {
			t.Fatal(err)
		}
		record := dns01.Record{Name: "_acme-challenge.a.test.", Zone: "test.", Value: "v"}
		for _, err := range []error{solver.Present(t.Context(), env, record), solver.CleanUp(t.Context(), env, record)} {
			if !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("got %v, want %s", err, want)
			}
		}
	}
}
