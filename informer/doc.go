// Package informer caches Kubernetes objects: only those asked for, only while
// someone holds them, and as compressed bytes that are decoded on read.
//
// A [Manager] needs only a *rest.Config. A [Scope] says which objects to cache.
// [Manager.Acquire] returns an [Informer] for a scope at once and syncs it in
// the background; its reads and events give [Item] values, which decode into
// any Go type. [Acquire] and [Cache] do the decoding for one type.
//
// # Guarantees
//
//   - Equal scopes share one Informer, and scopes that overlap in a namespace
//     and are otherwise equal share that namespace's watch.
//   - Only a [Ready] cache answers "not found" or a list. Any other state is a
//     [*StateError], and every state but [Stopped] heals by itself.
//   - Callers own what they decode. Items are immutable.
//   - A handler runs after the cache has changed, and holds up nobody else.
//   - After [Manager.Wrote], no read goes back before that write.
//
// # Assumptions
//
//   - The client may list and watch the scope. A namespace selector also needs
//     list and watch on namespaces.
//   - Resource versions are decimal numbers that grow, as in kube-apiserver.
//     Writes to an aggregated API with other versions are not tracked.
//
// # Caveats
//
//   - A cache lags the server, and events are coalesced: a handler sees every
//     object's latest state, not every state.
//   - The common built-in kinds travel as protobuf, so a field that is newer than
//     this build's k8s.io/api is lost on decoding unless [Scope.JSON] is set.
package informer
