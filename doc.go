// Package pintle is a framework for Kubernetes admission policies and operators.
//
// An author makes an [App], groups bindings into capabilities, and writes typed
// handlers. Webhook configurations, RBAC, caches and certificates are derived from
// those declarations.
//
//	app := pintle.New("shop")
//	c := app.Capability("hardening")
//	pintle.When[corev1.Pod](c).On(pintle.Create).
//		Validate("no-host-network", func(ctx context.Context, r *pintle.Request[corev1.Pod]) error {
//			if r.Object.Spec.HostNetwork {
//				return pintle.Deny("spec.hostNetwork must be false")
//			}
//			return nil
//		})
//	app.Main()
//
// # Where to look
//
//   - Admission: [When], the filters of [Match], [Trigger.Mutate], [Trigger.Validate], [Request] and [Deny].
//   - Operators: [Define] or [Register], [Match.Reconcile], [Run], [Wait] and [Stall]; [Trigger.Watch] for events.
//   - Other objects: [Reads], [Owns] and [Edits]. Each grants the rights that its calls need.
//   - State and time: [NewStore], [Capability.Every], [Capability.Cron] and [Capability.Go].
//   - Any other client: [Capability.Grant] and [RESTConfig].
//
// # Declaring
//
// Declaring does no I/O and returns no errors. Mistakes are collected, each with its
// file and line, and reported together when the app starts. Declare from one goroutine,
// before the app runs. Handlers are called concurrently.
package pintle
