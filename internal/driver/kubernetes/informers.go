package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// errRestartWatch ends a watch that cannot resume, and has to list everything again.
var errRestartWatch = errors.New("the watch on Kubernetes was interrupted, and is restarting")

// trimmed is what an informer keeps of an object: its identity and the few fields that ebb reads. Each page
// of a list is trimmed as it arrives, so the full pods are never all in memory.
type trimmed[T any] struct {
	uid, version string
	value        *T
}

// GetObjectMeta implements metav1.ObjectMetaAccessor. The name is the UID: a pod that is replaced under its old name is another pod.
func (s *trimmed[T]) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Name: s.uid, ResourceVersion: s.version}
}

// GetObjectKind implements runtime.Object.
func (*trimmed[T]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

// DeepCopyObject implements runtime.Object. A value is never changed, so it may be shared.
func (s *trimmed[T]) DeepCopyObject() runtime.Object { return new(*s) }

// source is a typed client for one resource, whose lists are Ls.
type source[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// noWatchList makes an informer list and then watch, instead of streaming the list. Streaming fails on some servers, and any failure ends the session.
type noWatchList struct{}

func (noWatchList) IsWatchListSemanticsUnSupported() bool { return true }

// inform returns an informer that converts each O to a T and passes it to put, with gone set for a deletion. A plain informer would retry silently while
// its cache went stale, so any error ends the session instead. A 429 only delays the one call, and nothing is reported meanwhile.
func inform[O metav1.Object, T any, L runtime.Object](s *session, resource string, from source[L], convert func(O) *T, put func(value *T, gone bool)) cache.Controller {
	trim := func(object runtime.Object) runtime.Object {
		o, ok := object.(O)
		if !ok {
			return object
		}
		return &trimmed[T]{uid: string(o.GetUID()), version: o.GetResourceVersion(), value: convert(o)}
	}
	fail := func(verb string, err error) error {
		if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
			s.fail(errRestartWatch)
		} else if err != nil && !apierrors.IsTooManyRequests(err) {
			s.fail(s.client.explain(verb+" "+resource, err))
		}
		return err
	}
	var listed atomic.Bool
	lw := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			if options.Continue == "" && listed.Swap(true) {
				s.fail(errRestartWatch)
				return nil, errRestartWatch
			}
			// With any other version, a server may answer from a cache that is behind the mirror.
			options.ResourceVersion = ""
			var page runtime.Object
			err := retryWhileBusy(ctx, func() (err error) {
				page, err = readPage(ctx, s.client, from, options, trim)
				return err
			})
			return page, fail("list", err)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			delayed := func() { s.change(func() { s.unwatched[resource] = true }) }
			var events watch.Interface
			err := retryWhileBusy(ctx, func() (err error) {
				events, err = from.Watch(onBusy(ctx, delayed), options)
				return err
			})
			if err != nil {
				return nil, fail("watch", err)
			}
			s.change(func() { delete(s.unwatched, resource) })
			return relay(events, func(e watch.Event) watch.Event {
				if e.Type == watch.Error {
					delayed()
					_ = fail("watch", apierrors.FromObject(e.Object))
				}
				return watch.Event{Type: e.Type, Object: trim(e.Object)}
			}), nil
		},
	}
	handle := func(object any, gone bool) {
		if unknown, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = unknown.Obj
		}
		if o, ok := object.(*trimmed[T]); ok {
			s.change(func() { put(o.value, gone) })
		} else {
			s.fail(fmt.Errorf("watch %s: got a %T", resource, object))
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.ToListWatcherWithWatchListSemantics(lw, noWatchList{}), ObjectType: &trimmed[T]{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { handle(object, false) },
			UpdateFunc: func(_, object any) { handle(object, false) },
			DeleteFunc: func(object any) { handle(object, true) },
		},
	})
	return informer
}

func readPage[L runtime.Object](
	ctx context.Context, c *client, from source[L], options metav1.ListOptions, trim func(runtime.Object) runtime.Object,
) (runtime.Object, error) {
	if err := c.limiter.Wait(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	list, err := from.List(ctx, options)
	if err != nil {
		return nil, err
	}
	position, err := meta.ListAccessor(list)
	if err != nil {
		return nil, err
	}
	page := &metainternal.List{ListMeta: metav1.ListMeta{ResourceVersion: position.GetResourceVersion(), Continue: position.GetContinue()}}
	return page, meta.EachListItem(list, func(item runtime.Object) error {
		page.Items = append(page.Items, trim(item))
		return nil
	})
}

// relay is like watch.Filter, but its goroutine ends when the reader stops the watch.
func relay(events watch.Interface, change func(watch.Event) watch.Event) watch.Interface {
	out := make(chan watch.Event)
	proxy := watch.NewProxyWatcher(out)
	go func() {
		defer close(out)
		defer events.Stop()
		for {
			select {
			case e, open := <-events.ResultChan():
				if !open {
					return
				}
				select {
				case out <- change(e):
				case <-proxy.StopChan():
					return
				}
			case <-proxy.StopChan():
				return
			}
		}
	}()
	return proxy
}
