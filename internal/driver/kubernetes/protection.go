package kubernetes

import (
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const karpenterAnnotation = "karpenter.sh/do-not-disrupt=true"

// defaultProtection is the annotations by which Karpenter and the cluster autoscaler are told to leave a pod alone.
var defaultProtection = []string{karpenterAnnotation, "cluster-autoscaler.kubernetes.io/safe-to-evict=false"}

// Configure implements cluster.Configurer.
func (d *Driver) Configure(policy *ebbv1.Policy) (changed bool) {
	protection := defaultProtection
	if policy.GetProtection() != nil {
		protection = policy.Protection.Annotations
	}
	// Only the bridge's loop writes it, and that loop is the caller.
	if slices.Equal(protection, d.watched.protection) {
		return false
	}
	d.watched.mu.Lock()
	defer d.watched.mu.Unlock()
	d.watched.protection = protection
	return true
}

// protect guards a pod that has a protecting annotation.
func (p *pod) protect(from *corev1.Pod, protection []string) {
	for _, annotation := range protection {
		key, want, hasValue := strings.Cut(annotation, "=")
		value, set := from.Annotations[key]
		value = strings.TrimSpace(value)
		if set && (!hasValue || strings.EqualFold(value, want)) {
			p.protectedBy, p.protectedUntil = annotation, time.Time{}
			return
		}
		// Karpenter also takes a duration, which counts from the pod's start.
		if lasts, err := time.ParseDuration(value); annotation == karpenterAnnotation && err == nil && from.Status.StartTime != nil {
			p.protectedBy, p.protectedUntil = key+"="+value, from.Status.StartTime.Add(lasts)
		}
	}
}

// guardsOf adds a pod's protection to its other guards, for as long as that lasts.
func (m *model) guardsOf(p *pod, now time.Time) []*ebbv1.Guard {
	if p.protectedBy == "" || !p.protectedUntil.IsZero() && !now.Before(p.protectedUntil) {
		return p.guards
	}
	guard := &ebbv1.Guard{Kind: ebbv1.GuardKind_GUARD_KIND_PROTECTED, Detail: "is marked " + p.protectedBy}
	if !p.protectedUntil.IsZero() {
		m.unprotectedAt[p.uid], guard.Until = p.protectedUntil, timestamppb.New(p.protectedUntil)
		guard.Detail += " until " + words.Time(p.protectedUntil.UTC())
	}
	return append(slices.Clone(p.guards), guard)
}
