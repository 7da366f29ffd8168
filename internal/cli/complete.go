package cli

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// completionTimeout is how long a shell waits for names, unless the command line has --timeout.
const completionTimeout = 2 * time.Second

// addCompletion makes a shell offer node names or request ids for the arguments that a command's usage shows, and request ids for --request.
func (t *target) addCompletion(cmd *cobra.Command) {
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		var names []string
		switch _, usage, _ := strings.Cut(cmd.Use, " "); {
		case strings.HasPrefix(usage, "NODE...") || len(args) == 0 && strings.Contains(usage, "NODE"):
			names = t.lookUp(cmd, prefix, t.nodesOfCluster, (*ebbv1.StatusReply).GetNodeNames)
		case len(args) == 0 && usage == "ID":
			names = t.lookUp(cmd, prefix, t.requestsOfData, (*ebbv1.StatusReply).GetRequestIds)
		}
		return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(args, name) }), cobra.ShellCompDirectiveNoFileComp
	}
	// This fails for a command that has no such flag.
	_ = cmd.RegisterFlagCompletionFunc("request", func(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
		return t.lookUp(cmd, prefix, t.requestsOfData, (*ebbv1.StatusReply).GetRequestIds), cobra.ShellCompDirectiveNoFileComp
	})
}

// completeContext offers the contexts of the kubeconfig.
func (f *clusterFlags) completeContext(cmd *cobra.Command, _ []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
	_ = readContextEnv(cmd)
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = f.kubernetes.Kubeconfig, nil
	if config, err := rules.Load(); err == nil {
		names = offer(slices.Collect(maps.Keys(config.Contexts)), prefix)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// offer returns the names that start with prefix, in order. It leaves out any name that a shell could take for more than a word.
func offer(names []string, prefix string) []string {
	names = slices.DeleteFunc(names, func(name string) bool { return !words.IsPlain(name) || !strings.HasPrefix(name, prefix) })
	slices.Sort(names)
	return slices.Compact(names)
}

// lookUp returns the names that start with prefix: with --cluster those from local, and otherwise one field of a deployed ebb's reply.
// It starts no ebb, changes nothing and prints nothing.
func (t *target) lookUp(cmd *cobra.Command, prefix string, local func(context.Context, driver.Driver) []string, field func(*ebbv1.StatusReply) []string) []string {
	if t.readDefault(cmd) != nil || readEnv(cmd.Flags(), natsFlagNames...) != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), map[bool]time.Duration{true: t.timeout, false: completionTimeout}[cmd.Flags().Changed("timeout")])
	defer cancel()
	// A connection and a kubeconfig's credential plugin do not end with a context. The process exits without them.
	found := make(chan []string, 1)
	go func() {
		defer close(found)
		if t.kind == "" {
			found <- field(t.askForNames(ctx, prefix))
		} else if cluster, err := t.open(); err == nil {
			found <- local(ctx, driver.Link(cluster).Driver())
		}
	}()
	select {
	case names := <-found:
		return offer(names, prefix)
	case <-ctx.Done():
		return nil
	}
}

// askForNames asks a deployed ebb once. It returns nil if there is no reply.
func (t *target) askForNames(ctx context.Context, prefix string) *ebbv1.StatusReply {
	nc, err := (&stack{log: zerolog.Nop(), nats: t.nats}).connect("completion")
	if err != nil {
		return nil
	}
	defer nc.Close()
	query, err := proto.Marshal(&ebbv1.StatusQuery{NamePrefix: &prefix, AnswerOnly: true})
	if err != nil || !nc.IsConnected() {
		return nil
	}
	msg, err := nc.RequestWithContext(ctx, wire.DrainStatus, query)
	if reply := new(ebbv1.StatusReply); err == nil && proto.Unmarshal(msg.Data, reply) == nil {
		return reply
	}
	return nil
}

// nodesOfCluster returns the name of each node, or its id if the name is ambiguous or would need quoting.
func (*target) nodesOfCluster(ctx context.Context, drv driver.Driver) (names []string) {
	lister, ok := drv.(driver.Lister)
	if !ok {
		return nil
	}
	nodes, _ := lister.ListNodes(ctx)
	count := map[string]int{}
	for _, node := range nodes {
		count[node.Name]++
	}
	for _, node := range nodes {
		if count[node.Name] == 1 && words.IsPlain(node.Name) {
			names = append(names, node.Name)
		} else {
			names = append(names, node.Id)
		}
	}
	return names
}

// requestsFile is the file in a data directory that has the ids of the latest drain requests and rolls, one a line.
// Completion reads it instead of the streams, which only one process at a time can open.
const (
	requestsFile  = "request-ids"
	maxRemembered = 100
)

func (t *target) requestsOfData(_ context.Context, drv driver.Driver) []string {
	dir, err := dataDir(t.data, t.kind, drv.Address())
	if err != nil {
		return nil
	}
	return readRequestIDs(dir)
}

func readRequestIDs(dir string) []string {
	text, _ := os.ReadFile(filepath.Join(dir, requestsFile))
	return strings.Fields(string(text))
}

// rememberRequest records an accepted request for completion. A failure to do so is no reason to fail the request.
func (l *localEbb) rememberRequest(answer *ebbv1.Accepted) {
	followable := answer.GetKind() == ebbv1.RequestKind_REQUEST_KIND_DRAIN || answer.GetKind() == ebbv1.RequestKind_REQUEST_KIND_ROLL
	if l != nil && followable && words.IsPlain(answer.RequestId) {
		ids := append(readRequestIDs(l.stack.dir), answer.RequestId)
		_ = os.WriteFile(filepath.Join(l.stack.dir, requestsFile), []byte(strings.Join(ids[max(len(ids)-maxRemembered, 0):], "\n")+"\n"), 0o600)
	}
}
