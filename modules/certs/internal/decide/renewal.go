package decide

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/binary"
	"slices"
	"time"

	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/pki"
)

// Renewal is when to renew by the spec and by the CA's advice, which may be nil. The advice
// replaces the default, and brings forward, but never delays, a time that the spec asks for.
func Renewal(spec *api.CertificateSpec, leaf *x509.Certificate, advice *api.CertificateARI) time.Time {
	own := pki.RenewalTime(spec, leaf)
	if advice == nil || advice.ARI.SuggestedWindow == nil {
		return own
	}
	window := advice.ARI.SuggestedWindow
	advised := within(window.Start.Time, window.End.Sub(window.Start.Time), leaf)
	if advised.Before(own) || spec.RenewBefore == "" && spec.RenewBeforePercentage == nil && window.End.Time.Before(leaf.NotAfter) {
		return advised
	}
	return own
}

// within spreads certificates over a span, and gives each the same place every time.
func within(start time.Time, span time.Duration, leaf *x509.Certificate) time.Time {
	sum := sha256.Sum256(leaf.Raw)
	return start.Add(time.Duration(binary.BigEndian.Uint64(sum[:]) % uint64(max(span, 1)))).Truncate(time.Second)
}

// Authority is the CA that an issuer signs with now.
type Authority struct {
	*pki.Pair
	// Since is when the issuer first saw it, and Rotated says that it saw another before.
	Since   time.Time
	Rotated bool
	// Window is the time over which a rotation is carried through.
	Window time.Duration
}

func (a Authority) made(chain pki.Chain) bool {
	return pki.SignedBy(chain[0], a.Chain[0]) && (pki.SignedBy(a.Chain[0], a.Chain[0]) || chain.Has(a.Chain[0]))
}

// Reissue is when a chain from an earlier CA is to be replaced, or zero. After a rotation, that is in the
// second half of the window, once the new root has spread. A chain that was already stale when the
// issuer was first seen is replaced only to forestall its expiry.
func (a Authority) Reissue(chain, trusted pki.Chain) time.Time {
	stale := !a.made(chain)
	if !stale && (a.Rotated || len(trusted) == 0 || trusted.Has(a.Chain.Top())) {
		return time.Time{}
	}
	var at time.Time
	if stale && a.Rotated {
		at = within(a.Since.Add(a.Window/2), a.Window/2, chain[0])
	}
	expiry := pki.Climb(chain[0], slices.Concat(chain, trusted)).NotAfter()
	if expiry.Before(chain[0].NotAfter) && expiry.Before(a.Chain.NotAfter()) && (a.Rotated || expiry.After(a.Since)) {
		if before := a.Since.Add(expiry.Sub(a.Since) / 3 * 2).Truncate(time.Second); at.IsZero() || before.Before(at) {
			at = before
		}
	}
	return at
}

// OverlapEnds is when the roots from before a rotation are dropped.
func (a Authority) OverlapEnds() time.Time { return a.Since.Add(2 * a.Window) }

// Trust is what ca.crt should hold beside a chain, given what it holds. It is nil when that is to stay.
func (a Authority) Trust(chain, trusted pki.Chain, now time.Time) pki.Chain {
	if !a.Rotated {
		return nil
	}
	trust := pki.Chain{a.Chain.Top()}
	for _, old := range trusted {
		if (now.Before(a.OverlapEnds()) || !a.made(chain)) && now.Before(old.NotAfter) && !trust.Has(old) {
			trust = append(trust, old)
		}
	}
	return trust
}
