// Package probe is the part of the cache benchmark that runs inside each
// contender. It takes one JSON Command a line, and answers each with a Reply.
package probe

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Object is a Pod or a Site.
type Object interface {
	metav1.Object
	apiruntime.Object
}

// Cache is a contender's synced, cluster-wide cache of one kind. The caller owns what it returns.
type Cache interface {
	Get(ctx context.Context, namespace, name string) (Object, error)
	// List calls each for every object.
	List(ctx context.Context, each func(Object)) error
}

// Start syncs a cache of "pods" or "sites".
type Start func(ctx context.Context, config *rest.Config, resource string) (Cache, error)

// Command is one step. Namespace, Name and Version name the object that "await" and "relist" wait for.
type Command struct {
	Step                     string
	Namespace, Name, Version string
}

// Reply holds what a step measured.
type Reply struct {
	Seconds float64
	// HeapBytes is the live heap beyond what there was before the cache started.
	HeapBytes float64
	Digest    Digest
	Error     string
}

// Digest sums a set of objects, in any order.
type Digest struct{ Objects, Sum uint64 }

// Add counts an object in, after clearing what contenders may differ in.
func (d *Digest) Add(o Object) {
	o.SetManagedFields(nil)
	o.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	data, _ := json.Marshal(o)
	sum := sha256.Sum256(data)
	d.Objects++
	d.Sum += binary.BigEndian.Uint64(sum[:])
}

// Main runs a contender whose arguments are a kubeconfig and a resource.
func Main(args []string, start Start) {
	if err := serve(args, start); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func serve(args []string, start Start) error {
	if len(args) != 2 || args[0] == "" {
		return errors.New("arguments: KUBECONFIG pods|sites")
	}
	config, err := clientcmd.BuildConfigFromFlags("", args[0])
	if err != nil {
		return err
	}
	p := &probe{config: config, resource: args[1], start: start}
	config.QPS = -1
	config.Wrap(p.breaker.wrap)
	commands, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	p.baseline = liveHeap()
	for {
		var command Command
		if err := commands.Decode(&command); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		reply, err := p.step(context.Background(), command)
		if err != nil {
			reply.Error = err.Error()
		}
		if err := replies.Encode(reply); err != nil {
			return err
		}
	}
}

type probe struct {
	config   *rest.Config
	resource string
	start    Start
	cache    Cache
	breaker  breaker
	baseline float64
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // the second empties sync.Pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func (p *probe) step(ctx context.Context, c Command) (reply Reply, err error) {
	began := time.Now()
	switch c.Step {
	case "sync":
		p.cache, err = p.start(ctx, p.config, p.resource)
		reply.Seconds = time.Since(began).Seconds()
	case "heap":
		reply.HeapBytes = liveHeap() - p.baseline
	case "digest":
		err = p.cache.List(ctx, reply.Digest.Add)
	case "get":
		reply.Seconds, err = p.timeGets(ctx)
	case "list":
		const lists = 5
		for range lists {
			reply.Digest.Objects = 0
			err = errors.Join(err, p.cache.List(ctx, func(Object) { reply.Digest.Objects++ }))
		}
		reply.Seconds = time.Since(began).Seconds() / lists
	case "cut":
		p.breaker.cut()
		err = os.WriteFile("/proc/self/clear_refs", []byte("5"), 0) // resets the peak RSS
	case "relist":
		p.breaker.restore()
		err = p.await(ctx, c)
	case "await":
		err = p.await(ctx, c)
	default:
		err = fmt.Errorf("unknown step %q", c.Step)
	}
	return reply, err
}

// await waits for an object to be at c.Version, or to be gone if that is empty.
func (p *probe) await(ctx context.Context, c Command) error {
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		o, err := p.cache.Get(ctx, c.Namespace, c.Name)
		if c.Version == "" && apierrors.IsNotFound(err) || err == nil && o.GetResourceVersion() == c.Version {
			return nil
		}
	}
	return fmt.Errorf("%s/%s never reached version %q", c.Namespace, c.Name, c.Version)
}

// timeGets reads objects at random, for long enough to include garbage collections.
func (p *probe) timeGets(ctx context.Context) (float64, error) {
	type key struct{ namespace, name, uid string }
	var keys []key
	err := p.cache.List(ctx, func(o Object) {
		keys = append(keys, key{strings.Clone(o.GetNamespace()), strings.Clone(o.GetName()), strings.Clone(string(o.GetUID()))})
	})
	if err != nil {
		return 0, err
	}
	runtime.GC()
	gets, random, began := max(5*len(keys), 20000), rand.New(rand.NewPCG(1, 2)), time.Now()
	for range gets {
		k := keys[random.IntN(len(keys))]
		o, err := p.cache.Get(ctx, k.namespace, k.name)
		if err != nil {
			return 0, err
		}
		if string(o.GetUID()) != k.uid {
			return 0, fmt.Errorf("another object was returned for %s/%s", k.namespace, k.name)
		}
	}
	return time.Since(began).Seconds() / float64(gets), nil
}
