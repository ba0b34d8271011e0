// Package webhooktrust gives a Kubernetes webhook server a certificate that the
// API server trusts, and keeps it that way.
//
// A [Manager] makes a CA in the cluster at first start and shares it between
// replicas through one Secret. Each replica signs a short-lived leaf in memory
// and writes the CA into the caBundle of its targets: webhook configurations,
// CRD conversion webhooks and APIServices. It can serve a supplied certificate
// instead. A [Patcher] does the caBundle part alone.
//
// # Guarantees
//
// Every leaf that a replica serves chains to a CA that every target already
// holds, also while the CA rotates and when the Secret is deleted or damaged.
// Bad certificates are never served or published. While nothing changes, the
// only writes are renewals of one Lease.
//
// # Assumptions
//
// Every API server sees a changed target within [Options.Soak]. A replica that
// cannot reach the API server for [Options.LeaseDuration] gets no traffic either.
//
// # Caveats
//
// Every replica can read the CA's key. Calls fail for a moment after
// [RotateNow], and after someone else wipes a caBundle.
package webhooktrust
