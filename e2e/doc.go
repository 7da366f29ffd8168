// Package e2e tests the built binary as separate processes. With the build tag realcluster
// it also tests it against real clusters; the script real-clusters installs them and runs it.
// With the tag packaging, and the script of that name, it tests the compose files and the releases.
package e2e
