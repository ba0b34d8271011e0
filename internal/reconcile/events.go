package reconcile

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/pintle-dev/pintle/internal/decl"
	"github.com/pintle-dev/pintle/internal/env"
)

type recorderKey struct{}

// recorderOf returns the app's recorder, which counts repeats and bounds the events of each object.
func recorderOf(e *env.Env) (record.EventRecorder, error) {
	return env.Shared(e, recorderKey{}, func() (record.EventRecorder, error) {
		client, err := typedcorev1.NewForConfig(e.REST)
		if err != nil {
			return nil, err
		}
		broadcaster := record.NewBroadcaster()
		broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: client.Events("")})
		e.OnClose(broadcaster.Shutdown)
		return broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: e.App}), nil
	})
}

// Event records an event on the run's object.
func (r *Run) Event(eventType, reason, message string) {
	item := r.subject.item
	apiVersion, kind := item.Kind().ToAPIVersionAndKind()
	r.reconciler.recorder.Event(&corev1.ObjectReference{
		APIVersion: apiVersion, Kind: kind, Namespace: item.Namespace(), Name: item.Name(), UID: item.UID(),
	}, eventType, validReason(reason), shorten(r.hide(message)))
}

// announce records each failure, and otherwise only a change. A handler that keeps its own status
// format records its own waits and stalls too.
func (r *Run) announce(before, now report) {
	switch {
	case now.outcome == failed:
		r.Event(corev1.EventTypeWarning, now.reason, now.message)
	case now == before || r.reconciler.Status == decl.StatusOwn:
	case now.outcome == stalled:
		r.Event(corev1.EventTypeWarning, now.reason, now.message)
	case now.outcome == waiting || before.outcome != succeeded:
		r.Event(corev1.EventTypeNormal, now.reason, now.message)
	}
}
