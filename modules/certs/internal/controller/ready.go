package controller

import (
	"cmp"
	"strings"
	"time"

	"github.com/pintle-dev/pintle/modules/certs/internal/api"
	"github.com/pintle-dev/pintle/modules/certs/internal/decide"
)

// outlook is what the metrics say of a Certificate beyond its status.
type outlook struct {
	// cause is that of its decide.Risk, or empty.
	cause string
	// chainExpiry is in Unix seconds, and zero unless a CA in the chain expires before the certificate.
	chainExpiry int64
}

func (r *certificateRun) publish(o outlook) {
	stored := &r.issuances.of(r.Certificate.UID).outlook
	if o == (outlook{}) {
		stored.Store(nil)
	} else {
		stored.Store(&o)
	}
}

// showNoSecret is for a Certificate that has no Secret to call its own.
func (r *certificateRun) showNoSecret(reason, message string) {
	r.status.NotBefore, r.status.NotAfter, r.status.RenewalTime = nil, nil, nil
	r.set(api.Ready, false, reason, message)
	r.publish(outlook{})
}

// showReady sets Ready and the times, warns of a certificate that is set to lapse, and sets the timers for all of those.
func (r *certificateRun) showReady(runFailed bool) {
	schedule := r.Schedule(r.verdict, r.ca)
	risk := r.assess(schedule)
	generation := r.Certificate.Generation
	if runFailed && r.verdict.Reason == "" {
		if risk.Cause == "" {
			return
		}
		// The generation stays unobserved, so that what an edit calls for is still done.
		generation = r.status.Conditions.Get(api.Ready).ObservedGeneration
	}
	r.showTimes(schedule.Due)
	remark := r.remark
	if schedule.Remark != "" {
		r.run.Warning(schedule.Reason, "%s", sentence(schedule.Remark))
		remark += "; " + schedule.Remark
	}
	show := func(ready bool, reason, message string) {
		r.status.Conditions.Set(api.Ready, ready, reason, message+remark, generation)
	}
	switch obstacle := cmp.Or(r.obstacles.Unsupported, r.obstacles.IssuerNotReady); {
	case r.verdict.Reason != "" && obstacle != "":
		show(false, r.verdict.Reason, r.verdict.Message+"; "+decide.NoIssuance+obstacle)
	case r.verdict.Reason != "":
		show(false, r.verdict.Reason, r.verdict.Message)
	case risk.Cause != "":
		show(risk.NotReady == "", cmp.Or(risk.NotReady, "Ready"), sentence(risk.Message))
	default:
		show(true, "Ready", "The certificate is up to date")
	}
}

// assess reports a risk by an Event and a metric. A Secret that does not match its spec has none, as it is not Ready anyway.
func (r *certificateRun) assess(schedule decide.Schedule) decide.Risk {
	if r.verdict.Reason != "" {
		r.publish(outlook{})
		return decide.Risk{}
	}
	risk, changes := r.Risk(r.verdict, schedule, r.obstacles, time.Now())
	for _, at := range changes {
		r.wakeAt(at)
	}
	seen := outlook{cause: risk.Cause}
	if first := r.FirstToExpire(r.verdict); first != r.verdict.Pair.Chain[0] {
		seen.chainExpiry = first.NotAfter.Unix()
	}
	r.publish(seen)
	if risk.Cause != "" {
		r.run.Warning(risk.Cause, "%s", sentence(risk.Message))
	}
	return risk
}

func (r *certificateRun) showTimes(due time.Time) {
	r.status.NotBefore, r.status.NotAfter, r.status.RenewalTime = nil, nil, nil
	if pair := r.verdict.Pair; pair != nil {
		r.status.NotBefore, r.status.NotAfter = api.Stamp(pair.Chain[0].NotBefore), api.Stamp(pair.Chain[0].NotAfter)
	}
	if !due.IsZero() {
		r.status.RenewalTime = api.Stamp(due)
		r.wakeAt(due)
	}
}

// sentence capitalizes a message that starts with an ASCII word.
func sentence(message string) string { return strings.ToUpper(message[:1]) + message[1:] }
