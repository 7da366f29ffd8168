package deadline

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/core/watcher"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const ms = time.Millisecond

var start = time.Unix(1e9, 0)

// clock polls the deadline service when it asks to be polled, and after each update.
type clock struct {
	*testing.T
	deadlines *Watcher
	now       time.Duration
	heard     []announcement
}

type announcement struct {
	at    time.Duration
	nodes []string
}

func newClock(t *testing.T) *clock { return &clock{T: t, deadlines: New()} }

func (c *clock) put(nodeID string, due *timestamppb.Timestamp, removed bool) {
	d := &ebbv1.Drain{Node: &ebbv1.NodeRef{Id: nodeID}, DueAt: due}
	c.deadlines.ApplyLog(state.LogUpdate{Records: []*ebbv1.LogRecord{
		{Record: &ebbv1.LogRecord_Drain{Drain: d}, Removed: removed},
		{Record: &ebbv1.LogRecord_Head{Head: &ebbv1.LogHead{}}},
	}})
}

func (c *clock) set(nodeID string, due time.Duration) {
	c.put(nodeID, timestamppb.New(start.Add(due)), false)
}

func (c *clock) runTo(end time.Duration) {
	c.Helper()
	for {
		messages, next := c.deadlines.Poll(start.Add(c.now))
		for _, m := range messages {
			c.heard = append(c.heard, announcement{c.now, m.(*ebbv1.NodesDue).NodeIds})
		}
		if next.Sub(start) <= c.now {
			c.Fatalf("at %s it asks to be polled at %s", c.now, next.Sub(start))
		}
		if c.now == end {
			return
		}
		c.now = min(next.Sub(start), end)
	}
}

func (c *clock) want(want ...string) {
	c.Helper()
	var got []string
	for _, a := range c.heard {
		got = append(got, fmt.Sprint(a.at, a.nodes))
	}
	if !slices.Equal(got, want) {
		c.Errorf("announced %q, want %q", got, want)
	}
}

func TestANodeIsAnnouncedOnTimeAndAgainUntilTheLogTakesItUp(t *testing.T) {
	c := newClock(t)
	c.set("n1", 10500*ms)
	c.runTo(10500*ms - 1)
	c.want()
	c.runTo(12600 * ms)
	c.put("n1", nil, false)
	c.runTo(time.Minute)
	c.want("10.5s [n1]", "11.5s [n1]", "12.5s [n1]")
}

func TestNodesThatFollowCloselyShareAnAnnouncement(t *testing.T) {
	c := newClock(t)
	for node, due := range map[string]time.Duration{"a": 1000 * ms, "b": 1001 * ms, "c": 1100 * ms, "d": 1101 * ms, "e": 1500 * ms} {
		c.set(node, due)
	}
	c.runTo(1050 * ms)
	c.runTo(1900 * ms)
	c.want("1s [a]", "1.1s [b c]", "1.2s [d]", "1.5s [e]")
}

func TestADueTimeMayMoveEitherWayOrGo(t *testing.T) {
	c := newClock(t)
	c.set("later", 2000*ms)
	c.set("removed", 3000*ms)
	c.set("kept", 5300*ms)
	c.set("sooner", time.Hour)
	c.runTo(1000 * ms)
	c.set("later", 5600*ms)
	c.set("sooner", 5000*ms)
	c.put("removed", timestamppb.New(start.Add(3000*ms)), true)
	c.put("unknown", nil, true)
	c.runTo(5900 * ms)
	c.want("5s [sooner]", "5.3s [kept]", "5.6s [later]")
}

func TestARecordWithTheSameDueTimeDoesNotHastenTheRepeat(t *testing.T) {
	c := newClock(t)
	c.set("n1", -time.Hour)
	c.runTo(500 * ms)
	c.set("n1", -time.Hour)
	c.runTo(1500 * ms)
	c.want("0s [n1]", "1s [n1]")
}

func TestAFarDeadlineIsLookedAtEverySecondInCaseTheClockIsSet(t *testing.T) {
	c := newClock(t)
	c.set("n1", time.Hour)
	if _, next := c.deadlines.Poll(start); next.Sub(start) != time.Second {
		t.Errorf("it asks to be polled after %s", next.Sub(start))
	}
}

func TestACrowdIsAnnouncedInMessagesOfBoundedSize(t *testing.T) {
	c := newClock(t)
	for i := range watcher.BatchSize + 1 {
		c.set(strconv.Itoa(i), 0)
	}
	c.runTo(0)
	if len(c.heard) != 2 || len(c.heard[0].nodes) != watcher.BatchSize || len(c.heard[1].nodes) != 1 {
		t.Errorf("got %d messages, want a full one and one with the last node", len(c.heard))
	}
}

func TestUnderRandomChangesNoNodeIsEarlyOrMoreThan100msLate(t *testing.T) {
	for seed := range uint64(20) {
		c, random, due := newClock(t), rand.New(rand.NewPCG(seed, 0)), map[string]time.Duration{}
		for range 1000 {
			if node := strconv.Itoa(random.IntN(200)); random.IntN(5) == 0 {
				c.put(node, nil, false)
				delete(due, node)
			} else {
				due[node] = time.Duration(random.Int64N(int64(10 * time.Second)))
				c.set(node, due[node])
			}
		}
		c.runTo(11 * time.Second)

		first := map[string]time.Duration{}
		for _, a := range slices.Backward(c.heard) {
			for _, node := range a.nodes {
				first[node] = a.at
			}
		}
		if len(first) != len(due) {
			t.Errorf("seed %d: %d nodes were announced, and %d were due", seed, len(first), len(due))
		}
		for node, want := range due {
			if got, heard := first[node]; !heard || got < want || got > want+100*ms {
				t.Errorf("seed %d: node %s was due at %s and first announced at %s", seed, node, want, got)
			}
		}
	}
}
