// Package ebbv1 holds the messages that ebb's processes and their clients exchange.
// Each message's comment says who sends it and what a duplicate means.
package ebbv1

//go:generate buf generate ../.. --template ../../buf.gen.yaml --output ../..
