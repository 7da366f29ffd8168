// Package e2e tests the built binary as separate processes. With the build tag realcluster it also tests
// the binary against real clusters; the script real-clusters installs them and runs those tests.
// With the tag packaging, and the script of that name, it tests the compose files and the releases.
package e2e
