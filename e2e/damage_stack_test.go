package e2e

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// natsData is the data directory of ebb serve nats, relative to the home directory.
const natsData = ".local/state/ebb/nats"

// natsKind starts one kind of NATS server, with ebb's accounts and its data in natsData.
type natsKind struct {
	name  string
	start func(*stack) *testenv.Process
}

// natsKinds has the servers on which streams are damaged. The suite for real clusters adds older ones.
var natsKinds = []natsKind{{"embedded", func(s *stack) *testenv.Process { return s.Serve(nil, "nats").Process }}}

// damageStack is a running ebb whose NATS server can be stopped, and whose streams' files can then be damaged.
type damageStack struct {
	*clusterStack
	kind   natsKind
	server *testenv.Process
	// account is the NATS account whose streams are damaged.
	account string
}

// newStackOn is like newStack, for another kind of NATS server. No service runs yet.
func newStackOn(t testing.TB, kind natsKind) (*stack, *testenv.Process) {
	t.Helper()
	s := bareStack(t)
	s.Env = []string{"EBB_SECRETS=" + testenv.Secrets}
	server := kind.start(s)
	s.subscribe()
	return s, server
}

func newDamageStack(t testing.TB, kind natsKind) *damageStack {
	t.Helper()
	s, server := newStackOn(t, kind)
	cluster := testenv.NewSim(t)
	s.start(watchersAndCoordinator...)
	cluster.StartBridge(s.Ebb)
	return &damageStack{s.ready().on(cluster), kind, server, "EBB"}
}

func onEveryNATS(t *testing.T, scenario func(s *damageStack)) {
	t.Helper()
	t.Parallel()
	for _, kind := range natsKinds {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			scenario(newDamageStack(t, kind))
		})
	}
}

// whileDown ends NATS with a signal, calls change, and starts NATS again. After SIGTERM, NATS has an index that remembers each stream's end.
func (s *damageStack) whileDown(signal syscall.Signal, change func()) {
	s.Helper()
	s.server.Signal(signal)
	testenv.Await(s, "NATS to exit", s.server.Exited)
	change()
	s.server = s.kind.start(s.stack)
	testenv.Await(s, "the subscriber to reconnect", func() bool { return s.nc.Flush() == nil })
}

func (s *damageStack) dirOf(stream wire.Stream) string {
	return s.Path(filepath.Join(natsData, "jetstream", s.account, "streams", string(stream)))
}

// newestBlock returns the path and the content of a stream's newest file of messages.
func (s *damageStack) newestBlock(stream wire.Stream) (path string, data []byte) {
	s.Helper()
	blocks, err := filepath.Glob(filepath.Join(s.dirOf(stream), "msgs", "*.blk"))
	testenv.Check(s, err)
	path = slices.MaxFunc(nonEmpty(s, "blocks of "+string(stream), blocks), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
	})
	data, err = os.ReadFile(path)
	testenv.Check(s, err)
	return path, data
}

// cut removes bytes from the end of a stream's newest file.
func (s *damageStack) cut(stream wire.Stream, bytes int) {
	s.Helper()
	path, data := s.newestBlock(stream)
	testenv.Check(s, os.Truncate(path, int64(max(len(data)-bytes, 0))))
}

// empty removes a stream's messages, and leaves its settings.
func (s *damageStack) empty(stream wire.Stream) {
	s.Helper()
	testenv.Check(s, os.RemoveAll(filepath.Join(s.dirOf(stream), "msgs")))
}

func (s *damageStack) remove(stream wire.Stream) {
	s.Helper()
	testenv.Check(s, os.RemoveAll(s.dirOf(stream)))
}

// backUp copies the files of some streams, and returns a function that puts them back. That function needs NATS to be down.
func (s *damageStack) backUp(streams ...wire.Stream) (restore func()) {
	s.Helper()
	backup := s.TempDir()
	s.whileDown(syscall.SIGTERM, func() {
		for _, stream := range streams {
			testenv.Check(s, os.CopyFS(filepath.Join(backup, string(stream)), os.DirFS(s.dirOf(stream))))
		}
	})
	return func() {
		for _, stream := range streams {
			s.remove(stream)
			testenv.Check(s, os.CopyFS(s.dirOf(stream), os.DirFS(filepath.Join(backup, string(stream)))))
		}
	}
}

// drainIsDelivered drains a node, and waits until the ending is in the stream of events of ebb's own account and of a role's.
func (s *damageStack) drainIsDelivered(node string) {
	s.Helper()
	s.ebb("drain " + node).Exits(0)
	id := s.drainStatus(node).DrainId
	for _, user := range []string{"ebb", "observer"} {
		c, ctx := s.client(user)
		ctx, found := context.WithCancel(ctx)
		seen := false
		err := c.Subscribe(ctx, "delivery", func(_ context.Context, event bus.Event) error {
			if seen = event.Message.(*ebbv1.DrainEnded).DrainId == id; seen {
				found()
			}
			return nil
		}, bus.DrainComplete)
		if found(); !seen {
			s.Fatalf("the completion of %s has not reached the user %s: %v", node, user, err)
		}
	}
}
