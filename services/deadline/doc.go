// Package deadline announces the nodes whose drains have reached a deadline or the end
// of a bounded wait: never early, and at most 100ms late.
//
// It reads the log's drains, publishes node.deadline, and stores nothing. Any number may run.
package deadline
