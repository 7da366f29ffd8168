// Package jobwatcher proposes the next allocs to move off draining nodes, within each
// job's budget over all of them, and reports the allocs that have left.
//
// It reads the log and the mirror, publishes drain.request.allocs and alloc.migrated,
// and stores nothing. Any number may run.
package jobwatcher
