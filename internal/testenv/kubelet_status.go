//go:build realcluster

package testenv

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// killedCode is the exit code of a container that got SIGKILL. A kubelet also reports it for one that never started.
const killedCode = 137

// podStatus is what the stand-in kubelet reports of a pod. All its containers have the same state.
type podStatus struct {
	phase      corev1.PodPhase
	ready      bool
	containers corev1.ContainerState
}

func waitingStatus(p *corev1.Pod, reason string) podStatus {
	s := podStatus{phase: p.Status.Phase, containers: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}}
	if reason == "CrashLoopBackOff" {
		s.phase = corev1.PodRunning
	}
	return s
}

func runningStatus(ready bool) podStatus {
	return podStatus{phase: corev1.PodRunning, ready: ready, containers: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}
}

func exitedStatus(code int32) podStatus {
	s := podStatus{phase: corev1.PodSucceeded, containers: corev1.ContainerState{
		Terminated: &corev1.ContainerStateTerminated{ExitCode: code, FinishedAt: metav1.Now()},
	}}
	if code != 0 {
		s.phase = corev1.PodFailed
	}
	return s
}

// applyTo returns a copy of the pod that has this status.
func (s podStatus) applyTo(p *corev1.Pod) *corev1.Pod {
	p = p.DeepCopy()
	p.Status.Phase, p.Status.ContainerStatuses = s.phase, nil
	for _, c := range p.Spec.Containers {
		p.Status.ContainerStatuses = append(p.Status.ContainerStatuses, corev1.ContainerStatus{Name: c.Name, Image: c.Image, Ready: s.ready, State: s.containers})
	}
	ready := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionStatus(status(s.ready)), LastTransitionTime: metav1.Now()}
	switch i := slices.IndexFunc(p.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady }); {
	case i < 0:
		p.Status.Conditions = append(p.Status.Conditions, ready)
	case p.Status.Conditions[i].Status != ready.Status:
		p.Status.Conditions[i] = ready
	}
	return p
}

func waitingReason(p *corev1.Pod) string {
	for _, c := range p.Status.ContainerStatuses {
		if c.State.Waiting != nil {
			return c.State.Waiting.Reason
		}
	}
	return ""
}
