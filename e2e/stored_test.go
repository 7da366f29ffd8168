package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// storedKinds has, for each format, the kinds of record that its file has to have.
var storedKinds = map[int]string{
	1: firstKinds + " mirror.alloc mirror.job",
	2: firstKinds + " log.damage log.fleet log.gate log.journal log.progress log.refresh log.roll log.roll_node " +
		"mirror.batch mirror.batch.alloc mirror.batch.job mirror.budget mirror.snapshot mirror.snapshot.alloc mirror.snapshot.job",
}

const firstKinds = "log.alarm log.answer log.head log.hold log.move log.policy log.rejection log.schedule log.surge " +
	"log.drain.cancelled log.drain.complete log.drain.cordoning log.drain.draining log.drain.failed log.drain.scheduled log.drain.settling log.drain.stopping_system " +
	"mirror.head mirror.node mirror.result"

func TestStoredStateOfEveryFormatIsOpenedAndFinished(t *testing.T) {
	recordIfAsked(t)
	for format := 1; format <= lease.Format; format++ {
		t.Run(fmt.Sprint("format ", format), func(t *testing.T) {
			state := readState(t, statePath(format))
			equal(t, "the kinds of record", state.kinds(), slices.Sorted(strings.FieldsSeq(storedKinds[format])))
			finishStoredState(t, format, state)
		})
		if format > 1 {
			t.Run(fmt.Sprint("format ", format, " with only the journal of its last commit"), func(t *testing.T) {
				finishStoredState(t, format, readState(t, statePath(format)).cutAfterJournal())
			})
		}
	}
}

func finishStoredState(t *testing.T, format int, state storedState) {
	// Most of its time goes by in the wait before a new bridge lifts a cordon.
	t.Parallel()
	s := newStack(t)
	s.storage.loadState(state, nil)
	old := s.storage.events()
	s.start("nodewatcher", "jobwatcher", "deadline")
	if format > 1 {
		// The file has no copies of the events. One that is still empty when a cut log is repaired would not get the old events.
		js, err := streams.Open(t.Context(), s.storage.jetStream().Conn(), 0)
		testenv.Check(t, err)
		_, err = streams.OpenCopies(t.Context(), js)
		testenv.Check(t, err)
		awaitCopies(s, len(old))
	}
	oldEndings := []string{"alarmed: empty", "cancelled: cancelled", "complete: empty", "failed: deadline"}
	endings := []string{
		"cordoning: empty", "draining: empty", "scheduled: empty", "settling: empty", "stopping-system: empty",
		"surging: empty", "to-cancel: cancelled", "to-fail: deadline", "to-force: empty, by force", "unanswered: empty",
	}
	answers := []string{"drain", "cancel", "resume", `rejected: unknown node "nowhere"`, "restore"}
	if format > 1 {
		oldEndings, answers = append(oldEndings, "roll-done: empty"), slices.Insert(answers, 0, "drain")
		endings = append(endings, "gated: empty", "refreshing: empty", "roll-draining: empty")
	}
	equal(t, "the old endings", old.endings(), oldEndings)

	// The simulator rebuilds its cluster from the mirror. None of its nodes has the condition that raised the alarm, and it has no budgets.
	fleet := sim.NewFleet(0, 0, 20*time.Millisecond)
	pausedStops := watchStops(t, fleet)
	testenv.Check(t, os.WriteFile(s.Path("upgraded"), nil, 0o600))
	s.startWithPolicy()
	s.RunBridge(fleet)
	awaitEndings(s, old, slices.Sorted(slices.Values(endings))...)
	s.statusSays("alarmed", "since put back in service")
	s.statusSays("paused", "the request is paused")
	equal(t, "stops on the paused node", pausedStops.Load(), 0)
	s.ebb("resume --request held").Exits(0)
	s.statusSays("paused", "complete")
	s.awaitSafe("complete")
	s.statusSays("scheduled", "request roll ticket=OPS-2")

	before := s.storage.events()
	s.storage.publish(bus.DrainRequest, `{"id":"first","nodes":["spare-1"],"now":true}`)
	s.storage.publish(bus.DrainRequest, `{"id":"roll","nodes":["spare-2"],"now":true}`)
	s.storage.publish(bus.DrainCancel, `{"id":"archived-cancel","nodes":["nowhere"]}`)
	s.storage.publish(bus.DrainRequest, rejectedRequest)
	s.ebb("restore failed").Exits(0).Says("failed: in service")
	after := s.storage.events()
	equal(t, "the answers since the restart", after[len(old):].answers(), answers)
	equal(t, "the endings", after.endings(), before.endings())
	s.ebb("status spare-1").Exits(0).Says("has no drain")

	if format > 1 {
		finishRecordsOfFormat2(s)
	}

	// The streams of an older release have no subject for rolls.
	s.ebb("roll spare-1 --exec true").Exits(0).Says("1 of 1 node done")

	// Another service reads the copy in its own account.
	awaitCopies(s, len(after))
	s.ebb("events --no-follow --json").Exits(0).Says(`"meta":{"ticket":"OPS-1"}`, `"requestId":"rejected"`)
}

// awaitCopies waits until the operator's account has so many events.
func awaitCopies(s *stack, events int) {
	s.Helper()
	testenv.Await(s, "the events to be copied", func() bool {
		return strings.Count(s.ebb("events --no-follow").Exits(0).HideOutput().Stdout(), "\n") >= events
	})
}

// finishRecordsOfFormat2 checks that no step which had passed runs again, that requested cordons hold, and that the loss is still reported.
func finishRecordsOfFormat2(s *stack) {
	s.statusSays("kept", "kept: cordoned", "disk")
	s.statusSays("to-keep", "to-keep: cordoned", "fan")
	s.startStoredRoll().Exits(0).Says("3 of 3 nodes done")
	rolled, err := os.ReadFile(s.Path("rolled"))
	testenv.Check(s, err)
	equal(s, "the nodes for which the roll's step ran", string(rolled), "roll-draining\nroll-queued\n")
	if _, err := os.Stat(s.Path("passed-runs")); !errors.Is(err, os.ErrNotExist) {
		s.Errorf("the policy's step that had passed ran again (%v)", err)
	}
	s.ebb("repair").Exits(0).Says(storedLoss)
	s.ready()
}

// watchStops checks that web never lacks more than one copy, and counts the stops on the paused node.
func watchStops(t *testing.T, fleet *sim.Fleet) (onPausedNode *atomic.Int32) {
	onPausedNode, short, starting := &atomic.Int32{}, 0, map[string]bool{}
	fleet.Witness(func(c sim.Change) {
		switch {
		case c.Called && c.Alloc != "" && c.Node == "paused":
			onPausedNode.Add(1)
		case c.Job != "web":
		case c.State == ebbv1.AllocState_ALLOC_STATE_UNREADY:
			starting[c.Alloc] = true
		case c.State == ebbv1.AllocState_ALLOC_STATE_HEALTHY:
			starting[c.Alloc], short = false, short-1
		case c.Called && !starting[c.Alloc]:
			if short++; short > 1 {
				t.Errorf("a stop on %s left web %d copies short", c.Node, short)
			}
		}
	})
	return onPausedNode
}

// eventLog is a list of the events in the log.
type eventLog []bus.Event

func (events eventLog) endings() (endings []string) {
	for _, event := range events {
		if e, ok := event.Message.(*ebbv1.DrainEnded); ok && len(e.Forced) > 0 {
			endings = append(endings, e.Node.Name+": "+words.Enum(e.Reason)+", by force")
		} else if ok {
			endings = append(endings, e.Node.Name+": "+words.Enum(e.Reason))
		}
	}
	slices.Sort(endings)
	return endings
}

func (events eventLog) answers() (kinds []string) {
	for _, event := range events {
		switch m := event.Message.(type) {
		case *ebbv1.Accepted:
			kinds = append(kinds, words.Enum(m.Kind))
		case *ebbv1.Rejected:
			kinds = append(kinds, "rejected: "+m.Cause)
		}
	}
	return kinds
}

func awaitEndings(s *stack, old eventLog, want ...string) {
	s.Helper()
	var got []string
	defer func() { equal(s, "the new endings", got, want) }()
	testenv.Await(s, "the open drains to end", func() bool {
		got = s.storage.events()[len(old):].endings()
		return len(got) >= len(want)
	})
}

func TestEveryServiceRefusesANewerFormatAndWritesNothing(t *testing.T) {
	for stream, readers := range map[wire.Stream][]string{
		wire.Log:    {"bridge --cluster sim", "nodewatcher", "jobwatcher", "deadline", "coordinator", "--cluster sim --nats"},
		wire.Mirror: {"bridge --cluster sim", "nodewatcher", "jobwatcher", "deadline", "coordinator"},
	} {
		t.Run(string(stream), func(t *testing.T) {
			s := newStack(t)
			s.storage.loadState(readState(t, statePath(lease.Format)), func(m proto.Message) {
				if r, ok := m.(*ebbv1.LogRecord); ok && r.GetHead() != nil && stream == wire.Log {
					r.GetHead().Lease.Format++
				} else if r, ok := m.(*ebbv1.MirrorRecord); ok && r.GetHead() != nil && stream == wire.Mirror {
					r.GetHead().Lease.Format++
				}
			})
			for _, service := range readers {
				before := s.storage.streamEnds()
				s.ebb("serve " + strings.Replace(service, "--nats", "--nats nats://"+s.Listen, 1)).Exits(1).Says(fmt.Sprintf(
					"open %s: it was written by a newer ebb: its format is %d, and this release reads up to %d", stream, lease.Format+1, lease.Format))
				equal(t, "the ends of the streams after "+service, s.storage.streamEnds(), before)
			}
		})
	}
}
