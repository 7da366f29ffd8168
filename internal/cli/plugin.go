package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// kubectl looks for a plugin, and for the program that completes its arguments, under these names. Both are links to ebb.
const (
	pluginFile    = "kubectl-ebb"
	completerFile = "kubectl_complete-ebb"
)

func runsAs(file string) bool { return strings.TrimSuffix(filepath.Base(os.Args[0]), ".exe") == file }

func isPlugin() bool { return runsAs(pluginFile) || runsAs(completerFile) }

// invocation turns a command line that starts with ebb into the one that the user would type.
func invocation(command string) string {
	if isPlugin() && strings.HasPrefix(command, "ebb ") {
		return "kubectl " + command
	}
	return command
}

// mentionedCommand matches the start of a command in quotes, or in a line of an example.
var mentionedCommand = regexp.MustCompile(`(?m)('|^ +|&& |\| )(ebb [a-z])`)

// asInvoked applies invocation to the commands in a text. The text must be ebb's own, such as a format, and hold nothing that a user has written.
func asInvoked(text string) string {
	if !isPlugin() {
		return text
	}
	return mentionedCommand.ReplaceAllString(text, "${1}kubectl $2")
}

// closingCommand matches the remedy with which a sentence from the coordinator ends. What a user has written comes before it.
var closingCommand = regexp.MustCompile(`((?:; |with |run )'|, run: )(ebb [a-z][^']*(?:'(?: continues)?)?)$`)

// invokeClosing applies invocation to that remedy.
func invokeClosing(sentence string) string {
	if !isPlugin() {
		return sentence
	}
	return closingCommand.ReplaceAllString(sentence, "${1}kubectl $2")
}

// invokeRemedy applies invocation to a remedy's command, and to the place where its blocker's message repeats that command.
func invokeRemedy(b *ebbv1.Blocker, remedy *ebbv1.WayOut) {
	// The command is at the end of the message, after any reason that a user gave.
	if i := strings.LastIndex(b.Message, words.InSentence(remedy.Command)); i >= 0 {
		b.Message = b.Message[:i] + strings.Replace(b.Message[i:], remedy.Command, invocation(remedy.Command), 1)
	}
	remedy.Command = invocation(remedy.Command)
}

// kubernetesExamples turns an example for Nomad into one for Kubernetes, which needs no --cluster in the plugin.
var kubernetesExamples = strings.NewReplacer(" --cluster nomad", "", " --cluster kubernetes", "", "client1", "node-1", "client2", "node-2")

// pluginExamples returns a command's examples as a user of the plugin would type them, each once.
func pluginExamples(examples string) string {
	var lines []string
	for line := range strings.SplitSeq(kubernetesExamples.Replace(asInvoked(examples)), "\n") {
		if !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "\n")
}

// adaptToPlugin makes the help of every command say kubectl ebb.
func adaptToPlugin(root *cobra.Command) {
	root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl ebb"}
	// kubectl's own script completes a plugin's arguments.
	root.CompletionOptions.DisableDefaultCmd = true
	for commands := []*cobra.Command{root}; len(commands) > 0; commands = append(commands[1:], commands[0].Commands()...) {
		cmd := commands[0]
		cmd.Short, cmd.Long, cmd.Example = asInvoked(cmd.Short), asInvoked(cmd.Long), pluginExamples(cmd.Example)
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { flag.Usage = asInvoked(flag.Usage) })
	}
}
