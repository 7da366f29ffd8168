package kubernetes

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// manyPods is the size from which reading every pod from etcd takes longer than waiting for the API server's cache.
	manyPods = 10_000
	// cacheWait is how long that cache may take to catch up with etcd.
	cacheWait = 2 * time.Second
)

// Inspect implements driver.Driver.
func (d *Driver) Inspect(ctx context.Context, target *ebbv1.Node) (driver.Inspection, error) {
	d.watched.mu.Lock()
	large := d.watched.model != nil && len(d.watched.model.pods) >= manyPods
	d.watched.mu.Unlock()
	pods, err := d.client.podsOn(ctx, target.Name, large)
	if err != nil {
		return driver.Inspection{}, d.client.explain("list the node's pods", err)
	}
	d.client.limiter.Reserve()
	n, err := d.client.node(ctx, target.Name, target.Id)
	if err != nil {
		return driver.Inspection{}, d.client.explain("read the node", err)
	}
	found := driver.Inspection{Down: convertNode(n).Down, Cordoned: n.Spec.Unschedulable}
	for i := range pods {
		p := convertPod(&pods[i])
		if p.exited() {
			continue
		}
		if found.Allocs = append(found.Allocs, p.uid); p.owner.kind == daemonSet || p.owner.kind == staticPod {
			found.Exempt++
		}
	}
	return found, nil
}

// podsOn lists a node's pods, with every write that came before the call. For a plain list, Kubernetes before 1.31, or with an etcd
// before 3.4.31 or 3.5.13, reads all of the cluster's pods from etcd. In a large cluster that outlasts the call, so the cache is tried first.
func (c *client) podsOn(ctx context.Context, node string, large bool) (pods []corev1.Pod, _ error) {
	options := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()}
	if large {
		if list, err := c.listFromCache(ctx, options); err == nil {
			return list.Items, nil
		}
		c.limiter.Reserve()
	}
	// Without a limit, such a server also holds all those pods in memory at once.
	for options.Limit = 500; ; c.limiter.Reserve() {
		page, err := c.core.Pods("").List(ctx, options)
		if err != nil {
			return nil, err
		}
		if pods, options.Continue = append(pods, page.Items...), page.Continue; page.Continue == "" {
			return pods, nil
		}
	}
}

// listFromCache reads etcd's latest version, and then lists pods from a cache that has reached it. While no pod changes, the cache may not get there.
func (c *client) listFromCache(ctx context.Context, options metav1.ListOptions) (*corev1.PodList, error) {
	ctx, cancel := context.WithTimeout(ctx, cacheWait)
	defer cancel()
	latest, err := c.core.Pods("").List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return nil, err
	}
	c.limiter.Reserve()
	options.ResourceVersion, options.ResourceVersionMatch = latest.ResourceVersion, metav1.ResourceVersionMatchNotOlderThan
	return c.core.Pods("").List(ctx, options)
}
