package check

import (
	"cmp"
	"context"
	"iter"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/pintle-dev/pintle/internal/decl"
	"github.com/pintle-dev/pintle/internal/objfile"
	"github.com/pintle-dev/pintle/internal/offline"
)

// Input is a document, and the object that a cluster would make of it before any rule has run.
type Input struct {
	objfile.Document
	object    []byte
	namespace string
	err       error // reported when the input is judged
}

// Prepare gives documents their namespaces and the server's defaults.
func Prepare(app *decl.App, documents []objfile.Document, defaultNamespace string) []Input {
	inputs := make([]Input, len(documents))
	inParallel(runtime.GOMAXPROCS(0), len(inputs), func(i int) {
		in := Input{Document: documents[i]}
		if resource, _ := app.ResourceByKind(schema.FromAPIVersionAndKind(in.APIVersion, in.Kind)); !resource.ClusterScoped {
			in.namespace = cmp.Or(in.Namespace, defaultNamespace, "default")
		}
		in.object, in.err = offline.Default(in.JSON, in.namespace)
		inputs[i] = in
	})
	return inputs
}

// Objects returns the valid inputs as the cluster would hold them.
func Objects(inputs []Input) [][]byte {
	objects := make([][]byte, 0, len(inputs))
	for _, in := range inputs {
		if in.err == nil {
			objects = append(objects, in.object)
		}
	}
	return objects
}

// Each judges the creation of each input, and of the Pod that it would make, and yields the
// verdicts in order until ctx ends. An error is an *objfile.Error: the document is at fault, not a rule.
func (c *Checker) Each(ctx context.Context, inputs []Input, user authenticationv1.UserInfo) iter.Seq2[*Report, error] {
	const batchSize = 256
	workers := runtime.GOMAXPROCS(0)
	if c.rulesCanWrite() {
		workers = 1
	}
	return func(yield func(*Report, error) bool) {
		for batch := range slices.Chunk(inputs, batchSize) {
			reports, errs := make([]*Report, len(batch)), make([]error, len(batch))
			inParallel(workers, len(batch), func(i int) { reports[i], errs[i] = c.judge(ctx, batch[i], user) })
			for i := range batch {
				if ctx.Err() != nil || !yield(reports[i], errs[i]) {
					return
				}
			}
		}
	}
}

// rulesCanWrite reports whether one verdict could depend on an earlier one, as through a store.
func (c *Checker) rulesCanWrite() bool {
	return slices.ContainsFunc(c.app.Grants, func(g decl.Grant) bool {
		return g.Where != decl.OnLeader && slices.Contains(g.Rule.Verbs, "create")
	})
}

func inParallel(workers, n int, f func(i int)) {
	var next atomic.Int64
	var group sync.WaitGroup
	for range min(workers, n) {
		group.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				f(i)
			}
		})
	}
	group.Wait()
}
