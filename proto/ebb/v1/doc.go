// Package ebbv1 holds the messages that ebb's processes and their clients exchange.
// Each message's comment says who sends it and what a repeat means.
package ebbv1

//go:generate go run ../../../internal/protogen ../..
