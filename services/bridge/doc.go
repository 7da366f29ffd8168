// Package bridge is the one process that speaks to the cluster. It mirrors nodes, jobs and
// allocs, carries out the transitions that the coordinator has committed, and reports
// what became of each.
//
// It reads the log and stores the mirror. It also keeps a record of the pauses and limits in the cluster,
// and writes on each tagged node how its drain stands.
// Any number may run: one leads, and the others stand by. All of them answer ebb.token, by asking the cluster which node a token proves.
package bridge
