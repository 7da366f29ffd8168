package cli

import (
	"github.com/spf13/cobra"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func newAgent() *cobra.Command { return &cobra.Command{Use: "agent", Hidden: true} }

func describeReboots(*screen, *ebbv1.Reboots) {}
