package controller

import (
	"context"
	"time"

	"github.com/pintle-dev/pintle"
	"github.com/pintle-dev/pintle/modules/certs/internal/config"
)

// yielding reports whether cert-manager is running, and asks for a run when its Lease would lapse.
func (m *module) yielding(ctx context.Context, requeue func(time.Duration)) (bool, error) {
	if m.leases == nil {
		return false, nil
	}
	lease, err := orNil(m.leases.Get(ctx, m.LeaseNamespace, config.Lease))
	left := config.HeldFor(lease)
	if left <= 0 {
		return false, err
	}
	if minute := time.Now().Unix() / 60; m.lastYield.Swap(minute) != minute {
		pintle.Logger(ctx).Warn("no certificate is managed while cert-manager is running", "lease", m.LeaseNamespace+"/"+config.Lease)
	}
	requeue(left)
	return true, nil
}
