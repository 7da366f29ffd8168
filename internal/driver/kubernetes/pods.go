package kubernetes

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// partOfLabel is "ebb" on ebb's own pods.
const partOfLabel = "app.kubernetes.io/part-of"

// pod holds the fields that ebb reads from a Pod.
type pod struct {
	uid, namespace, name, node string
	// owner is its controller, or else the pod itself.
	owner            ref
	labels, settings map[string]string
	// claims has the key of each of its PersistentVolumeClaims, and keptClaims of those that its replacement takes over.
	claims, keptClaims []string
	guards             []*ebbv1.Guard
	grace              time.Duration
	usage              usage
	// placement is used only if ebb does not watch the pod's controller.
	placement placement
	// antiAffinity is its required anti-affinity.
	antiAffinity []podTerm
	// startLimit is how long its probes give it to start.
	startLimit time.Duration
	partOfEbb  bool
	// protectedBy is its protecting annotation, which lapses at protectedUntil unless that is zero.
	protectedBy    string
	protectedUntil time.Time
	// released is set while a surge has taken it from its ReplicaSet. Its owner is then the Deployment.
	released bool

	// state is healthy as soon as the pod is Ready, ignoring minReadySeconds. since is when the pod entered that state.
	state          ebbv1.AllocState
	since, created time.Time
	// running is set if one of its main containers runs.
	running bool
	// finalizers is set only when the finalizers are all that delays the pod's deletion.
	finalizers []string
	// pending pods are evicted whatever their budgets say.
	pending             bool
	runsToEnd, finished bool
	// completed is set if it ran to its end by itself, and succeeded.
	completed bool
}

// convertPod must not read the fields in unreadOfPod, because a listed pod lacks them.
func convertPod(p *corev1.Pod) *pod {
	converted := &pod{
		uid: string(p.UID), namespace: p.Namespace, name: p.Name, node: p.Spec.NodeName, labels: p.Labels, settings: settingsOf(p),
		owner: cmp.Or(ownerOf(p), releasedOwnerOf(p)), released: releasedOwnerOf(p).uid != "", usage: usageOf(p),
		grace: graceOf(p), pending: p.Status.Phase == corev1.PodPending, finished: finished(p),
		runsToEnd: p.Spec.RestartPolicy == corev1.RestartPolicyNever || p.Spec.RestartPolicy == corev1.RestartPolicyOnFailure,
	}
	converted.state, converted.since = stateOf(p)
	converted.running = slices.ContainsFunc(p.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Running != nil })
	converted.created, converted.completed = p.CreationTimestamp.Time, p.Status.Phase == corev1.PodSucceeded && p.DeletionTimestamp == nil
	converted.placement, converted.antiAffinity, converted.startLimit = placementOf(&p.Spec), antiAffinityOf(p), startLimitOf(&p.Spec)
	converted.partOfEbb, converted.keptClaims = p.Labels[partOfLabel] == manager, sharedClaims(p.Namespace, &p.Spec)
	if p.DeletionTimestamp != nil && (finished(p) || *cmp.Or(p.DeletionGracePeriodSeconds, new(int64)) == 0) {
		converted.finalizers = p.Finalizers
	}
	if _, static := p.Annotations[corev1.MirrorPodAnnotationKey]; static {
		converted.owner = refTo(staticPod, p)
	} else if converted.owner.uid == "" {
		converted.owner = refTo(barePod, p)
		converted.guard(ebbv1.GuardKind_GUARD_KIND_UNMANAGED, "has no controller to replace it")
	}
	var emptyDirs []string
	for _, v := range p.Spec.Volumes {
		switch {
		case v.EmptyDir != nil:
			emptyDirs = append(emptyDirs, v.Name)
		case v.PersistentVolumeClaim != nil:
			converted.claims = append(converted.claims, p.Namespace+"/"+v.PersistentVolumeClaim.ClaimName)
		case v.Ephemeral != nil:
			converted.claims = append(converted.claims, p.Namespace+"/"+p.Name+"-"+v.Name)
		}
	}
	if len(emptyDirs) > 0 {
		converted.guard(ebbv1.GuardKind_GUARD_KIND_LOCAL_DATA, "would lose its emptyDir "+strings.Join(emptyDirs, " and "))
	}
	return converted
}

// share makes p use the memory of another pod for what the two have in common, as the pods of one controller do. other may be nil.
func (p *pod) share(other *pod) {
	if other == nil || other.owner != p.owner {
		return
	}
	p.owner, p.namespace = other.owner, other.namespace
	if maps.Equal(p.labels, other.labels) {
		p.labels = other.labels
	}
	if slices.Equal(p.usage.requests, other.usage.requests) && slices.Equal(p.usage.limits, other.usage.limits) {
		p.usage.requests, p.usage.limits = other.usage.requests, other.usage.limits
	}
}

func (p *pod) guard(kind ebbv1.GuardKind, detail string) {
	p.guards = append(p.guards, &ebbv1.Guard{Kind: kind, Detail: detail})
}

func (p *pod) exited() bool { return p.state == ebbv1.AllocState_ALLOC_STATE_EXITED }

func finished(p *corev1.Pod) bool {
	return p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed
}

// graceOf returns the grace period that the pod was deleted with, or else its own. A deletion with a grace period of
// 0 also gets the pod's own, because the kubelet still needs time to stop the containers.
func graceOf(p *corev1.Pod) time.Duration {
	own := *cmp.Or(p.Spec.TerminationGracePeriodSeconds, new(int64(corev1.DefaultTerminationGracePeriodSeconds)))
	return time.Duration(cmp.Or(*cmp.Or(p.DeletionGracePeriodSeconds, new(int64)), own)) * time.Second
}

// startLimitOf is how long a pod's probes let it take to be ready. Init containers start in turn, and the others together.
func startLimitOf(spec *corev1.PodSpec) time.Duration {
	var inits, slowest time.Duration
	for i := range spec.InitContainers {
		inits += probeTime(spec.InitContainers[i].StartupProbe)
	}
	for i := range spec.Containers {
		c := &spec.Containers[i]
		slowest = max(slowest, probeTime(c.StartupProbe)+max(probeTime(c.ReadinessProbe), probeTime(c.LivenessProbe)))
	}
	return inits + slowest
}

// probeTime is how long a probe takes to reach its verdict, at most a day.
func probeTime(p *corev1.Probe) time.Duration {
	if p == nil {
		return 0
	}
	seconds := int64(p.InitialDelaySeconds) + int64(max(p.FailureThreshold, p.SuccessThreshold))*int64(p.PeriodSeconds)
	return time.Duration(min(seconds, 24*60*60)) * time.Second
}

// failedWaitReasons are the waiting reasons of a container that has already failed to start.
var failedWaitReasons = []string{"CrashLoopBackOff", "ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError"}

func stateOf(p *corev1.Pod) (state ebbv1.AllocState, since time.Time) {
	switch deleted := p.DeletionTimestamp != nil; {
	case finished(p) && (!deleted || len(p.Finalizers) == 0):
		return ebbv1.AllocState_ALLOC_STATE_EXITED, since
	case deleted:
		// A terminating pod may still be Ready. While a finalizer holds it, its name and its volumes stay in use.
		return ebbv1.AllocState_ALLOC_STATE_STOPPING, since
	}
	since = p.CreationTimestamp.Time
	for _, c := range p.Status.Conditions {
		if c.Type == corev1.PodReady && !c.LastTransitionTime.IsZero() {
			since = c.LastTransitionTime.Time
		}
		if c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue {
			return ebbv1.AllocState_ALLOC_STATE_HEALTHY, since
		}
	}
	for _, c := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		if c.State.Waiting != nil && slices.Contains(failedWaitReasons, c.State.Waiting.Reason) {
			return ebbv1.AllocState_ALLOC_STATE_BAD, since
		}
	}
	return ebbv1.AllocState_ALLOC_STATE_UNREADY, since
}

func terminating(p *pod) bool { return p.state == ebbv1.AllocState_ALLOC_STATE_STOPPING }

// counts reports whether a pod has a node and counts towards its controller's replicas.
func (p *pod) counts() bool {
	return p != nil && p.node != "" && !terminating(p) && !p.released
}

const karpenterAnnotation = "karpenter.sh/do-not-disrupt=true"

// defaultProtection is the annotations by which Karpenter and the cluster autoscaler are told to leave a pod alone.
var defaultProtection = []string{karpenterAnnotation, "cluster-autoscaler.kubernetes.io/safe-to-evict=false"}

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
