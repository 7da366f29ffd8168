package kubernetes

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// maxEventMessage is within the 1,024 bytes that the API for events allows.
	maxEventMessage = 1000
	// forbiddenTime is how long no event is sent to a namespace that has forbidden one.
	forbiddenTime = 10 * time.Minute
)

// eventWriter writes the events of nodes and pods.
type eventWriter struct {
	client *client

	mu sync.Mutex
	// forbiddenAt goes by namespace.
	forbiddenAt map[string]time.Time
}

// WriteEvent implements driver.EventWriter.
func (w *eventWriter) WriteEvent(ctx context.Context, e driver.Event) error {
	object := nodeReference(e.Node)
	if e.Alloc != nil {
		namespace, name, _ := strings.Cut(e.Alloc.Name, "/")
		object = corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: namespace, Name: name, UID: types.UID(e.Alloc.Id)}
	}
	name := fmt.Sprintf("ebb.%.16x", sha256.Sum256(fmt.Append(nil, object.UID, " ", e.Reason, " ", e.Key)))
	event := newEvent(name, object, string(e.Reason), words.Clip(words.Printable(e.Message), maxEventMessage), e.At)
	if e.Reason == driver.DrainEvicted {
		event.Type = corev1.EventTypeNormal
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.forbiddenAt, func(_ string, at time.Time) bool { return time.Since(at) >= forbiddenTime })
	if _, forbidden := w.forbiddenAt[event.Namespace]; forbidden {
		return nil
	}
	err := w.client.createEvent(ctx, event)
	if apierrors.IsForbidden(err) {
		w.forbiddenAt[event.Namespace] = time.Now()
		err = fmt.Errorf("%w; drains go on without these events, which need the permission to create events in that namespace", err)
	}
	return w.client.explain("write an event", err)
}

func nodeReference(node *ebbv1.NodeRef) corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: types.UID(node.Id)}
}

// newEvent returns a warning. The events of nodes are in the namespace default.
func newEvent(name string, object corev1.ObjectReference, reason, message string, at time.Time) *corev1.Event {
	return &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: cmp.Or(object.Namespace, metav1.NamespaceDefault)}, InvolvedObject: object,
		Type: corev1.EventTypeWarning, Reason: reason, Message: message, Source: corev1.EventSource{Component: manager},
		FirstTimestamp: metav1.NewTime(at), LastTimestamp: metav1.NewTime(at), Count: 1,
	}
}

// createEvent succeeds if the event exists already.
func (c *client) createEvent(ctx context.Context, event *corev1.Event) error {
	if _, err := c.core.Events(event.Namespace).Create(ctx, event, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}
