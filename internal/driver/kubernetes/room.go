package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// effectWait is how long a call may take to show in the watch.
	effectWait = 10 * time.Second
	// placementWait is how long after its pod's grace period a replacement is still expected.
	placementWait = 5 * time.Minute
)

// booking is room that is kept for a pod's replacement, until the scheduler has placed that.
type booking struct {
	// expected is the replacement, under the old pod's UID, on the node that it is likely to get.
	expected *pod
	jobID    string
	at       time.Time
}

// CheckCapacity implements cluster.Driver.
func (d *Driver) CheckCapacity(ctx context.Context, placement driver.Placement) error {
	p, err := d.pod(ctx, placement.Alloc.Name, placement.Alloc.Id)
	if err != nil {
		return err
	}
	defer d.unbook(placement.Alloc.Id)
	return d.book(ctx, p, placement.Job.Id, placement.Surge)
}

// pod reads a pod, which must still be the same one.
func (d *Driver) pod(ctx context.Context, allocName, uid string) (*corev1.Pod, error) {
	namespace, name, _ := strings.Cut(allocName, "/")
	p, err := d.core.Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case err != nil:
		return nil, d.explainEviction(&ebbv1.Alloc{}, "read the pod", err)
	case string(p.UID) != uid:
		return nil, errReplaced
	default:
		return p, nil
	}
}

// book asks all three that can refuse a pod's replacement: its controller, admission and the scheduler.
// It finds a node for the replacement after those that are on their way, and keeps the room.
func (d *Driver) book(ctx context.Context, old *corev1.Pod, jobID string, beside bool) error {
	spec, err := d.replacementOf(ctx, old, beside)
	if err != nil || otherScheduler(&spec.Spec) {
		return err
	}
	n := newNewcomer(old, spec, beside)
	for _, name := range d.volumesOf(old) {
		d.limiter.Reserve()
		volume, err := d.core.PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return driver.Because(d.explain("read its volume, to see whether there is room", err), driver.ErrUnreachable)
		}
		n.volumes = append(n.volumes, volume)
	}

	d.unbook(n.cut.uid)
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	d.bookings = d.model.stillExpected(d.bookings, now)
	var expected []*pod
	for _, b := range d.bookings {
		expected = append(expected, b.expected)
	}
	node, err := d.model.fit(n, expected)
	if err == nil {
		n.cut.node = node
		d.bookings = append(d.bookings, booking{n.cut, jobID, now})
	} else if n.beside = false; beside {
		if _, plain := d.model.fit(n, expected); plain == nil {
			return driver.NoCapacity(err.Error() + ", only because a surge keeps the old pod; without surge it has room, and moves if its budget allows")
		}
	}
	return err
}

// replacementOf is the best that is known of the pod that would replace old, or why there would be none.
func (d *Driver) replacementOf(ctx context.Context, old *corev1.Pod, beside bool) (*corev1.Pod, error) {
	cut := cutPod(old)
	d.mu.Lock()
	m := d.model
	owner, err := m.controllers[cut.owner.uid], cmp.Or(m.lowerOrdinalUnready(cut, time.Now()), m.lostClaim(cut))
	if why := m.quotaRefusal(cut, beside); why != "" {
		err = driver.NotRecreated(why)
	}
	d.mu.Unlock()
	if err != nil {
		return nil, err
	}

	p := draftOf(old, owner)
	if m.grants.dryRun {
		if admitted, err := d.admit(ctx, p, cut); admitted != nil || err != nil {
			return admitted, err
		}
	}
	if p.updated {
		p.Spec.Priority = old.Spec.Priority
		return p.Pod, nil
	}
	return old, nil
}

func (d *Driver) unbook(uid string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.bookings = slices.DeleteFunc(d.bookings, func(b booking) bool { return b.expected.uid == uid })
}

// volumesOf names the volumes that a pod's replacement will use too. An ephemeral one is made afresh.
func (d *Driver) volumesOf(p *corev1.Pod) (names []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, key := range sharedClaims(p.Namespace, &p.Spec) {
		if c := d.model.claims[key]; c != nil && c.volume != "" {
			names = append(names, c.volume)
		}
	}
	return names
}

// stillExpected is the bookings whose replacements have yet to be placed.
// No pod says which it replaces, so a job keeps as many of its latest as it is short.
func (m *model) stillExpected(bookings []booking, now time.Time) (kept []booking) {
	short := map[string]int{}
	for _, b := range slices.Backward(bookings) {
		if _, known := short[b.jobID]; !known {
			short[b.jobID] = m.unplaced(b.jobID)
		}
		switch age := now.Sub(b.at); {
		case m.pods[b.expected.uid].counts():
			if age < effectWait {
				kept = append(kept, b)
			}
		case short[b.jobID] > 0 && age < b.expected.grace+placementWait:
			short[b.jobID]--
			kept = append(kept, b)
		}
	}
	slices.Reverse(kept)
	return kept
}

// counts reports whether a pod is one of the copies that its controller is content with, and has a node.
func (p *pod) counts() bool {
	return p != nil && p.node != "" && p.state != ebbv1.AllocState_ALLOC_STATE_STOPPING && !p.released
}

func (m *model) unplaced(jobID string) int {
	j := m.jobs[jobID]
	if j == nil {
		return 0
	}
	n := int(j.count)
	for id := range j.pods {
		if m.pods[id].counts() {
			n--
		}
	}
	return n
}

// bookForSelf holds even a forced drain to the room for ebb's own pod.
func (d *Driver) bookForSelf(ctx context.Context, p *corev1.Pod, jobID string) error {
	err := d.book(ctx, p, jobID, false)
	if errors.Is(err, driver.ErrNoCapacity) {
		const format = "ebb itself runs in this pod, and no other node in service suits it (%s); the drain would be left with nobody to finish it"
		return driver.Because(fmt.Errorf(format, err.Error()), driver.ErrRefused)
	}
	return err
}
