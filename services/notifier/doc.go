// Package notifier sends events to the HTTP targets of the policy's notify list: at least once, and in order.
//
// It reads its own copy of the policy file, and EBB_EVENTS through one durable consumer for each target. It publishes nothing, and
// stores only those consumers. Any number may run.
package notifier
