package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestStoredStateOfEveryFormatIsOpenedAndFinished(t *testing.T) {
	recordIfAsked(t)
	paths, err := filepath.Glob(filepath.Join("testdata", "state-format-*.jsonl"))
	if testenv.Check(t, err); !slices.Contains(paths, currentState) {
		t.Fatalf("%s is missing: go test ./e2e -run StoredState -record-state=new", currentState)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) { finishStoredState(t, path) })
	}
}

func finishStoredState(t *testing.T, path string) {
	s := newStack(t)
	var records []*ebbv1.LogRecord
	s.storage.loadState(path, func(m proto.Message) {
		if r, ok := m.(*ebbv1.LogRecord); ok {
			records = append(records, r)
		}
	})
	equal(t, "the kinds of record", kindsOf(records), strings.Fields("alarm answer head hold move phase_cancelled phase_complete phase_cordoning "+
		"phase_draining phase_failed phase_scheduled phase_settling phase_stopping_system policy rejection schedule surge"))
	old := s.storage.events()
	equal(t, "the old endings", old.endings(), []string{"alarmed: empty", "cancelled: cancelled", "complete: empty", "failed: deadline"})

	// The simulator rebuilds its cluster from the mirror. None of its nodes has the condition that raised the alarm.
	fleet := sim.NewFleet(0, 0, 20*time.Millisecond)
	pausedStops := watchStops(t, fleet)
	s.start("nodewatcher", "jobwatcher", "deadline")
	s.startCoordinator()
	s.RunBridge(fleet)
	awaitEndings(s, old, "cordoning: empty", "draining: empty", "scheduled: empty", "settling: empty", "stopping-system: empty",
		"surging: empty", "to-cancel: cancelled", "to-fail: deadline", "to-force: empty, by force", "unanswered: empty")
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
	equal(t, "the answers since the restart", after[len(old):].answers(), []string{"drain", "cancel", "resume", `rejected: unknown node "nowhere"`, "restore"})
	equal(t, "the endings", after.endings(), before.endings())
	s.ebb("status spare-1").Exits(0).Says("has no drain")

	// The streams of an older release have no subject for rolls.
	s.ebb("roll spare-1 --exec true").Exits(0).Says("1 of 1 node done")

	// Another service reads the copy in its own account.
	testenv.Await(t, "the events to be copied", func() bool {
		return strings.Count(s.ebb("events --no-follow").Exits(0).HideOutput().Stdout(), "\n") >= len(after)
	})
	s.ebb("events --no-follow --json").Exits(0).Says(`"meta":{"ticket":"OPS-1"}`, `"requestId":"rejected"`)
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
			s.storage.loadState(currentState, func(m proto.Message) {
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
