package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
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

// reservation is capacity that is held for a pod's replacement until the scheduler has placed it.
type reservation struct {
	// expected is the replacement, under the old pod's UID, on the node that it is likely to get.
	expected *pod
	jobID    string
	at       time.Time
}

// capacityChecker predicts whether a pod's replacement would be created and scheduled, and reserves capacity for it.
type capacityChecker struct {
	client  *client
	watched *watchState
	// reservations outlast a watch, and watched.mu guards them. The oldest is first.
	reservations []reservation
}

// CheckCapacity implements driver.Driver.
func (c *capacityChecker) CheckCapacity(ctx context.Context, placement driver.Placement) error {
	p, err := c.client.pod(ctx, placement.Alloc.Name, placement.Alloc.Id)
	if err != nil {
		return err
	}
	if placement.Job.Class == ebbv1.Class_CLASS_BATCH && metav1.GetControllerOf(p) == nil {
		return nil // Nothing runs a bare pod again.
	}
	defer c.cancelReservation(placement.Alloc.Id)
	return c.reserve(ctx, p, placement.Job.Id, placement.Surge)
}

// reserve checks that the controller, admission and the scheduler would all accept a pod's replacement. It finds a
// node for the replacement, counting the earlier reservations, and reserves capacity there.
func (c *capacityChecker) reserve(ctx context.Context, old *corev1.Pod, jobID string, surging bool) error {
	spec, err := c.replacementOf(ctx, old, surging)
	if err != nil || otherScheduler(&spec.Spec) {
		return err
	}
	n := newPendingPod(old, spec, surging)
	for _, name := range c.volumesOf(old) {
		c.client.limiter.Reserve()
		volume, err := c.client.core.PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return driver.Because(c.client.explain("read its volume, to check capacity", err), driver.ErrUnreachable)
		}
		n.volumes = append(n.volumes, volume)
	}

	c.cancelReservation(n.pod.uid)
	c.watched.mu.Lock()
	defer c.watched.mu.Unlock()
	now := time.Now()
	c.reservations = c.watched.model.stillExpected(c.reservations, now)
	var expected []*pod
	for _, b := range c.reservations {
		expected = append(expected, b.expected)
	}
	node, err := c.watched.model.fit(n, expected)
	if err == nil {
		n.pod.node = node
		c.reservations = append(c.reservations, reservation{n.pod, jobID, now})
	} else if n.surging = false; surging {
		if _, plain := c.watched.model.fit(n, expected); plain == nil {
			return driver.NoCapacity(err.Error() + ", only because a surge keeps the old pod; without surge it fits, and moves if its budget allows")
		}
	}
	return err
}

// replacementOf returns the best prediction of the pod that would replace old, or an error that says why none would be created.
func (c *capacityChecker) replacementOf(ctx context.Context, old *corev1.Pod, surging bool) (*corev1.Pod, error) {
	converted := convertPod(old)
	c.watched.mu.Lock()
	m := c.watched.model
	owner, err := m.controllers[converted.owner.uid], cmp.Or(m.lowerOrdinalUnready(converted, time.Now()), m.storage.checkClaims(converted))
	if why := m.quotas.refusal(converted, surging); why != "" {
		err = driver.NotRecreated(why)
	}
	c.watched.mu.Unlock()
	if err != nil {
		return nil, err
	}

	p := draftOf(old, owner)
	if m.grants.dryRun {
		if admitted, err := c.admit(ctx, p, converted); admitted != nil || err != nil {
			return admitted, err
		}
	}
	if p.updated {
		p.Spec.Priority = old.Spec.Priority
		return p.Pod, nil
	}
	return old, nil
}

func (c *capacityChecker) cancelReservation(uid string) {
	c.watched.mu.Lock()
	defer c.watched.mu.Unlock()
	c.reservations = slices.DeleteFunc(c.reservations, func(b reservation) bool { return b.expected.uid == uid })
}

// volumesOf names the volumes that a pod's replacement will also use. It omits ephemeral volumes, which are created anew.
func (c *capacityChecker) volumesOf(p *corev1.Pod) (names []string) {
	c.watched.mu.Lock()
	defer c.watched.mu.Unlock()
	for _, key := range sharedClaims(p.Namespace, &p.Spec) {
		if claim := c.watched.model.storage.claims[key]; claim != nil && claim.volume != "" {
			names = append(names, claim.volume)
		}
	}
	return names
}

// stillExpected returns the reservations whose replacements have not been placed yet. A pod does not record which pod it
// replaces, so each job keeps its latest reservations, one for each pod that it is missing.
func (m *model) stillExpected(reservations []reservation, now time.Time) (kept []reservation) {
	short := map[string]int{}
	for _, b := range slices.Backward(reservations) {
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

// reserveForSelf reserves capacity for the replacement of ebb's own pod. Even a forced drain must not evict that pod if it has nowhere to go.
func (c *capacityChecker) reserveForSelf(ctx context.Context, p *corev1.Pod, jobID string) error {
	err := c.reserve(ctx, p, jobID, false)
	if errors.Is(err, driver.ErrNoCapacity) {
		const format = "ebb itself runs in this pod, and no other node in service suits it (%s); the drain would be left with nobody to finish it"
		return driver.Because(fmt.Errorf(format, err.Error()), driver.ErrRefused)
	}
	return err
}
