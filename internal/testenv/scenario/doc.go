// Package scenario tests the loops of all the services together, against the simulator, on a fake clock. It has only tests. In every test, a witness
// checks the promises by what the cluster saw.
package scenario
