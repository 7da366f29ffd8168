package cli

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const (
	nomadEnv       = "is not a flag of ebb; with --cluster nomad, set "
	fromKubeconfig = "is not a flag of ebb; with --cluster kubernetes, put it in a kubeconfig, and use --kubeconfig and --context"
	notNeeded      = "is not needed; leave it out"
)

// foreignFlags has the flags of "nomad node drain" and "kubectl drain" that ebb lacks, each with what to do instead.
var foreignFlags = map[string]string{
	"force": "means opposite things in Nomad and kubectl. For Nomad's, which stops everything at once, use --now; " +
		"kubectl's, which evicts pods that have no controller, is --evict-unmanaged on Kubernetes",

	"enable":          "is not needed: 'ebb drain NODE' starts a drain",
	"disable":         "is 'ebb cancel NODE', or 'ebb restore NODE' once the drain has ended",
	"monitor":         "is 'ebb status NODE --watch', or 'ebb wait ID'; 'ebb drain NODE' starts a drain and shows its progress",
	"keep-ineligible": "is 'ebb cancel NODE --keep-cordon'",
	"self":            "is 'ebb self-drain' on a machine that is shutting down; otherwise name the node",
	"yes":             "is not needed, since ebb asks no questions",
	"address":         nomadEnv + "NOMAD_ADDR",
	"region":          nomadEnv + "NOMAD_REGION",
	"ca-cert":         nomadEnv + "NOMAD_CACERT",
	"ca-path":         nomadEnv + "NOMAD_CAPATH",
	"client-cert":     nomadEnv + "NOMAD_CLIENT_CERT",
	"tls-skip-verify": nomadEnv + "NOMAD_SKIP_VERIFY",
	"no-color":        notNeeded,
	"force-color":     notNeeded,

	"namespace":       "is not needed, since a drain covers every namespace",
	"n":               "is not needed, since a drain covers every namespace",
	"token":           nomadEnv + "NOMAD_TOKEN, and with --cluster kubernetes, use --kubeconfig",
	"client-key":      nomadEnv + "NOMAD_CLIENT_KEY, and with --cluster kubernetes, use --kubeconfig",
	"tls-server-name": nomadEnv + "NOMAD_TLS_SERVER_NAME, and with --cluster kubernetes, use --kubeconfig",

	"disable-eviction":             "is --now, or --on-deadline force to try within the budgets first",
	"delete-local-data":            "is --delete-emptydir-data",
	"skip-wait-for-delete-timeout": "has no equivalent, since a drain is complete only when its pods have exited; --deadline bounds the wait",
	"chunk-size":                   notNeeded,
	"request-timeout":              "is not a flag of ebb; --timeout bounds the command, and --deadline the drain",
	"server":                       fromKubeconfig,
	"s":                            fromKubeconfig,
	"as":                           fromKubeconfig,
	"as-group":                     fromKubeconfig,
	"certificate-authority":        fromKubeconfig,
	"client-certificate":           fromKubeconfig,
	"insecure-skip-tls-verify":     fromKubeconfig,
}

// nomadFlags has the advice for the flags that kubectl has too, when one dash shows that Nomad's is meant.
var nomadFlags = map[string]string{
	"force":           "is --now, which stops every allocation without waiting for replacements",
	"token":           nomadEnv + "NOMAD_TOKEN",
	"client-key":      nomadEnv + "NOMAD_CLIENT_KEY",
	"tls-server-name": nomadEnv + "NOMAD_TLS_SERVER_NAME",
}

// adviceFor returns what to do in place of a flag of Nomad or kubectl, or "".
func adviceFor(cmd *cobra.Command, name string, oneDash bool) string {
	switch {
	case name == "force" && !slices.Contains([]string{"drain", "plan", "roll", "self-drain"}, cmd.Name()):
		return ""
	case name == "force" && isPlugin():
		return "is --evict-unmanaged, which evicts pods that have no controller"
	case oneDash:
		return cmp.Or(nomadFlags[name], foreignFlags[name])
	default:
		return foreignFlags[name]
	}
}

// kuredFlags has the agent's flags by the names that kured gives them.
var kuredFlags = map[string]string{"reboot-command": "reboot", "reboot-sentinel": "sentinel-file", "reboot-sentinel-command": "sentinel-command", "node-id": "node"}

// checkSpelling refuses the flags of Nomad, kubectl and kured that ebb spells differently. It runs before the flags are parsed,
// because the parser would read a long flag with one dash as short ones: -monitor as -m onitor.
func checkSpelling(cmd *cobra.Command, args []string) error {
	flags := cmd.Flags()
	hasCluster := flags.Lookup("cluster") != nil
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		if !strings.HasPrefix(args[i], "-") {
			continue
		}
		typed, value, hasValue := strings.Cut(args[i], "=")
		name := strings.TrimLeft(typed, "-")
		oneDash, flag := typed == "-"+name, lookUpFlag(flags, name)
		on, err := strconv.ParseBool(value)
		switch advice := adviceFor(cmd, name, oneDash); {
		case advice != "" && (flag == nil && (hasCluster || oneDash && len(name) > 1) || flag != nil && flag.Hidden && (on || err != nil || oneDash)):
			return exitf(exitUsage, "%s %s", typed, asInvoked(advice))
		case cmd.Name() == "agent" && kuredFlags[name] != "":
			return exitf(exitUsage, "%s is --%s", typed, kuredFlags[name])
		case flag != nil && oneDash && len(name) > 1:
			return exitf(exitUsage, "%s needs two dashes: --%s", typed, name)
		case flag != nil && flag.NoOptDefVal == "" && !hasValue:
			i++ // The next argument is this flag's value.
		}
	}
	return nil
}

func lookUpFlag(flags *pflag.FlagSet, name string) *pflag.Flag {
	if len(name) == 1 {
		return flags.ShorthandLookup(name)
	}
	return flags.Lookup(name)
}
