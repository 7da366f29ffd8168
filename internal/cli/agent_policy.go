package cli

import (
	"cmp"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// describeReboots prints what a policy says of the agents' reboots. r may be nil.
func describeReboots(s *screen, r *ebbv1.Reboots) {
	if r == nil {
		return
	}
	or := func(d *durationpb.Duration, fallback time.Duration) string {
		return words.Duration(cmp.Or(d, durationpb.New(fallback)).AsDuration())
	}
	d := rules.AgentRoll(r).Drain
	pace := words.Count(max(d.Concurrency, 1), "node") + " at a time"
	if d.OneAtATimeBy != "" {
		pace += " with the same " + d.OneAtATimeBy
	}
	if d.Spacing != nil {
		pace += ", " + or(d.Spacing, 0) + " apart"
	}
	s.result("agents reboot %s, and wait %s between two reboots of one node", pace, or(r.MinInterval, rules.DefaultRebootInterval))
	s.result("a reboot's drain has a deadline of %s (%s), and its node has %s to return", or(d.Deadline, rules.DefaultDeadline), words.Enum(d.OnDeadline), or(d.ReturnTimeout, 0))
	if r.RetryAfter != nil {
		s.result("a node whose drain fails goes back into service, and is tried again after %s", or(r.RetryAfter, 0))
	}
	s.result("reboots %s", map[bool]string{true: "go on after any number of failures", false: fmt.Sprint("stop after ", words.Count(d.GetMaxFailures(), "failure"))}[d.GetMaxFailures() == 0])
	if len(r.Windows) > 0 {
		s.result("reboots start only in %s of their own", words.Count(len(r.Windows), "window"))
	}
}
