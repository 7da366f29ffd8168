// Package steprunner runs the steps of the policy: commands, HTTP calls and Prometheus queries.
//
// It follows its own copy of the policy file, and asks the coordinator for work on gate.runner. It starts a run only when
// the coordinator has stored its claim, and stores nothing itself. Any number may run.
package steprunner
