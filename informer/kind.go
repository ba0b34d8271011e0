package informer

import (
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// kindState is what the streams of one kind share, across its versions.
type kindState struct {
	label  string
	events prometheus.Counter
	// streams is keyed by the namespace and name that a stream is confined to,
	// so that a write finds its few among thousands. Manager.mu guards it.
	streams map[objectKey][]*stream

	mu sync.Mutex
	// newest is the highest version that was written or listed.
	newest string
	// deletes counts reported deletes; newest is known to be past the first listedDeletes of them.
	deletes, listedDeletes uint64
}

// floor returns a version that a new stream may start from and still see every
// reported write, or "" if none is known; and the count of deletes so far.
func (k *kindState) floor() (version string, deletes uint64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.listedDeletes < k.deletes {
		return "", k.deletes
	}
	return k.newest, k.deletes
}

// listed records a consistent list that began after so many deletes.
func (k *kindState) listed(version string, deletes uint64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.listedDeletes = max(k.listedDeletes, deletes)
	if compareVersions(version, k.newest) > 0 {
		k.newest = version
	}
}

// wrote records a write at a version, or a delete for "".
func (k *kindState) wrote(version string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if version == "" {
		k.deletes++
	} else if compareVersions(version, k.newest) > 0 {
		k.newest = version
	}
}

func (m *Manager) watches(kind schema.GroupKind) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.kinds[kind] != nil
}

// covering returns the streams that a write could reach. Streams that start
// later will list a state that includes it.
func (m *Manager) covering(kind schema.GroupKind, key objectKey, version string) []*stream {
	m.mu.Lock()
	defer m.mu.Unlock()
	k := m.kinds[kind]
	if k == nil {
		return nil
	}
	k.wrote(version)
	streams := slices.Concat(k.streams[objectKey{}], k.streams[objectKey{name: key.name}])
	if key.namespace != "" {
		streams = slices.Concat(streams, k.streams[objectKey{namespace: key.namespace}], k.streams[key])
	}
	return slices.DeleteFunc(streams, func(s *stream) bool { return s.scope.excludes(key) })
}
