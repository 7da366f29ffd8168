package config

import (
	"go.yaml.in/yaml/v3"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func readReboots(n *yaml.Node, policy *ebbv1.Policy) error {
	policy.Reboots = &ebbv1.Reboots{}
	return readMap(n, fields{})
}

func checkReboots(_ *yaml.Node, _ *state.Policy) error { return nil }
