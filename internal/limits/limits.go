// Package limits holds the limits on stored data that the rules, the store and the client share.
package limits

import (
	"time"
)

const (
	// Retention is how long events, request ids and ended drains are kept.
	Retention = 7 * 24 * time.Hour
	// MaxRejections is how many rejections the log keeps. Invalid requests are cheap to send, so a limit on age is not enough.
	// An account's EBB_EVENTS that falls further behind the log than this misses the older rejections, but no other event.
	MaxRejections = 10_000
	// MaxCopies is how many events of each subject EBB_EVENTS keeps. NATS cannot limit the rejections alone, so the number also has to cover a week
	// in which 10,000 nodes are drained every day.
	MaxCopies = 100_000
	// MaxIDBytes is the longest that the id of a request may be.
	MaxIDBytes = 256
	// MaxPayload is the most that ebb puts in a message: NATS's default limit, less some space for headers.
	MaxPayload = 1<<20 - 16<<10
)

// RejectionSlot returns the position of the log's nth rejection in a ring buffer, where it replaces an earlier one.
func RejectionSlot(n uint64) uint64 { return n % MaxRejections }
