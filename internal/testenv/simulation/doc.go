// Package simulation runs the decision code of the five services and the step runner against the simulated cluster, on a fake
// clock and under faults, with every random choice made from one seed. Package checker judges each run.
//
// The loops, the watchers and the lease are the real ones. NATS and the shells in services/ are simulated.
//
//	go test ./internal/testenv/simulation                                      # the fixed batch
//	go test ./internal/testenv/simulation -run Seeds -seeds 100000 -timeout 0  # more; -from says where to start
//	go test ./internal/testenv/simulation -run Seeds -seed 42 -v               # replay one seed and log every step
package simulation
