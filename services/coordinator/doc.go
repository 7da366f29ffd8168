// Package coordinator is the only writer of drain state. It answers requests, checks
// what the watchers propose, batches the transitions, and ends drains.
//
// It consumes drain.request, drain.cancel, drain.pause, drain.resume, node.cordon and node.restore;
// drain.request.allocs,
// alloc.migrated, node.changed and node.deadline; and the mirror. It answers drain.status
// and drain.check. It stores the log, which republishes its events, and sets up their copies in other accounts.
// It recovers a log that has lost messages, and purges each request once its answer is stored. It follows its policy file.
//
// Any number may run: one leads, and
// the others stand by.
package coordinator
