package kubernetes

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// defaultProtection is the annotations by which Karpenter and the cluster autoscaler are told to leave a pod alone.
var defaultProtection = []string{"karpenter.sh/do-not-disrupt=true", "cluster-autoscaler.kubernetes.io/safe-to-evict=false"}

// Configure implements cluster.Configurer.
func (d *Driver) Configure(policy *ebbv1.Policy) (changed bool) {
	protection := defaultProtection
	if policy.GetProtection() != nil {
		protection = policy.Protection.Annotations
	}
	// Only the bridge's loop writes it, and that loop is the caller.
	if slices.Equal(protection, d.protection) {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.protection = protection
	return true
}

// protectedBy is the first protecting annotation that a pod has. It is empty for none.
func protectedBy(p *corev1.Pod, protection []string) string {
	for _, annotation := range protection {
		key, want, hasValue := strings.Cut(annotation, "=")
		if value, set := p.Annotations[key]; set && (!hasValue || strings.EqualFold(strings.TrimSpace(value), want)) {
			return annotation
		}
	}
	return ""
}
