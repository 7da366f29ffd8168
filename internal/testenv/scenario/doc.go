// Package scenario tests the decision code of all the services together, against the
// simulator, on a fake clock. It has only tests.
//
// Each test tells a story. Throughout, a witness checks the promises from the cluster's side.
package scenario
