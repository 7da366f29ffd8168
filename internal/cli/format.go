package cli

import (
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// addJSON adds --json, and the --format that 'ebb report' has.
func addJSON(cmd *cobra.Command, asJSON *bool, usage string) {
	cmd.Flags().BoolVar(asJSON, "json", false, usage)
	cmd.Flags().VarP((*outputFormat)(asJSON), "format", "o", "text, or json for the same as --json")
	cmd.MarkFlagsMutuallyExclusive("format", "json")
	completeFlag(cmd, "format", "text", "json")
}

// outputFormat is the value of --format. It is true for JSON.
type outputFormat bool

func (f *outputFormat) Set(value string) error {
	if *f = value == "json"; !*f && value != "text" {
		return errors.New("it is neither text nor json")
	}
	return nil
}

func (f *outputFormat) String() string {
	if *f {
		return "json"
	}
	return "text"
}

func (*outputFormat) Type() string { return "string" }

// acceptOutput makes kubectl's --output another name for --format.
func acceptOutput(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	if name == "output" {
		return "format"
	}
	return pflag.NormalizedName(name)
}
