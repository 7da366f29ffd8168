package rules

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// These are the limits of a request. Together they keep every record and event within one NATS message.
const (
	MaxNodes        = 20_000
	maxMessageBytes = 1024
	maxMetaBytes    = 4096
	maxMetaKeys     = 64
	maxDuration     = 365 * 24 * time.Hour
	// MaxRequests is how many requests one drain can list.
	MaxRequests = 64
)

// FieldName spells a field as a request does.
func FieldName(field string) string { return field }

// CheckDrainRequest returns what makes a request invalid on any cluster. spell gives a field's name as the sender knows it.
func CheckDrainRequest(r *ebbv1.DrainRequest, spell func(field string) string) error {
	contradict := func(a, b string) error { return fmt.Errorf("%s and %s contradict each other", spell(a), spell(b)) }
	_, knownAction := ebbv1.OnDeadline_name[int32(r.OnDeadline)]
	switch {
	case r.Now && r.NoDeadline:
		return contradict("now", "no_deadline")
	case r.Now && r.Deadline != nil:
		return contradict("now", "deadline")
	case r.NoDeadline && r.Deadline != nil:
		return contradict("no_deadline", "deadline")
	case r.Now && r.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FAIL:
		return contradict("now", "on_deadline fail")
	case r.NoDeadline && r.OnDeadline != ebbv1.OnDeadline_ON_DEADLINE_UNSPECIFIED:
		return contradict("no_deadline", "on_deadline")
	case r.TerminatesAt != nil && (r.Now || r.NoDeadline || r.Deadline != nil || r.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FAIL):
		return fmt.Errorf("%s is a forcing deadline, and cannot be combined with another deadline", spell("terminates_at"))
	case r.TerminatesAt != nil && !r.TerminatesAt.IsValid():
		return fmt.Errorf("%s is not a time", spell("terminates_at"))
	case !knownAction:
		return fmt.Errorf("%s %d is neither force nor fail", spell("on_deadline"), r.OnDeadline)
	case r.Deadline != nil && r.Deadline.AsDuration() == 0:
		return fmt.Errorf("a deadline of 0 could mean either %s or %s: say which", spell("now"), spell("no_deadline"))
	}
	return cmp.Or(
		checkID(r.Id), checkSchedule(r, spell), checkDuration(spell("deadline"), r.Deadline), checkDuration(spell("settle"), r.Settle),
		checkSize("the message", len(r.Message), maxMessageBytes), checkMeta(r.Meta), checkSize(spell("requested_by"), len(r.RequestedBy), limits.MaxIDBytes),
		checkDuration(spell("grace_period"), r.GracePeriod), checkSelector(spell("pod_selector"), r.GetPodSelector()),
	)
}

// maxHeld limits the nodes that a request holds until restored, so that they fit in one record.
const maxHeld = 5000

func checkSchedule(r *ebbv1.DrainRequest, spell func(field string) string) error {
	_, knownHold := ebbv1.HoldUntil_name[int32(r.HoldUntil)]
	holds := r.HoldUntil == ebbv1.HoldUntil_HOLD_UNTIL_RESTORED
	paced := r.Spacing.AsDuration() > 0 || r.OneAtATimeBy != "" || r.CordonFirst || holds
	selects := strings.TrimSpace(r.Selector) != ""
	switch {
	case selects && len(r.Nodes) > 0:
		return fmt.Errorf("give either nodes or %s, and not both", spell("selector"))
	case !knownHold:
		return fmt.Errorf("%s %d is neither drained nor restored", spell("hold_until"), r.HoldUntil)
	case r.ReturnTimeout != nil && (!holds || r.ReturnTimeout.AsDuration() == 0):
		return fmt.Errorf("%s must be more than 0, and requires %s restored", spell("return_timeout"), spell("hold_until"))
	case holds && r.Concurrency > maxHeld:
		return fmt.Errorf("at most %d nodes can be held until restored at a time", maxHeld)
	case paced && (r.Now || IsShutdown(r)):
		return fmt.Errorf("%s, a shutdown and a termination skip the queue, so they cannot be combined with %s, %s, %s or %s",
			spell("now"), spell("spacing"), spell("one_at_a_time_by"), spell("cordon_first"), spell("hold_until"))
	case !selects:
		if err := checkNodes(r.Nodes); err != nil {
			return err
		}
	}
	return cmp.Or(checkSelector(spell("selector"), r.Selector), checkSize(spell("one_at_a_time_by"), len(r.OneAtATimeBy), maxMessageBytes),
		checkDuration(spell("spacing"), r.Spacing), checkDuration(spell("return_timeout"), r.ReturnTimeout))
}

// ChangesNodes reports whether a request takes nodes out of service or puts them back, other than by ending a drain.
func ChangesNodes(request proto.Message) bool {
	switch r := request.(type) {
	case *ebbv1.DrainRequest, *ebbv1.RollRequest, *ebbv1.CordonRequest, *ebbv1.RestoreRequest:
		return true
	case *ebbv1.ResumeRequest:
		return r.RetryFailed
	default:
		return false
	}
}

// CheckPauseRequest returns what makes a request invalid on any cluster.
func CheckPauseRequest(r *ebbv1.PauseRequest) error {
	return cmp.Or(checkID(r.Id), checkID(r.RequestId), checkSize("the message", len(r.Message), maxMessageBytes),
		checkSize("the name", len(r.Name), limits.MaxIDBytes), checkSize("requested_by (--requested-by)", len(r.RequestedBy), limits.MaxIDBytes))
}

// CheckResumeRequest returns what makes a request invalid on any cluster.
func CheckResumeRequest(r *ebbv1.ResumeRequest) error {
	if r.RetryFailed && (r.RequestId == "" || r.Name != "") {
		return errors.New("to retry failed nodes, give the id of their roll as the request, and no name of a pause")
	}
	return cmp.Or(checkID(r.Id), checkID(r.RequestId), checkSize("the name", len(r.Name), limits.MaxIDBytes))
}

// CheckFeatures returns an error if a request needs a feature that the cluster does not have.
func CheckFeatures(snap state.Snapshot, r *ebbv1.DrainRequest) error {
	switch {
	case r.GetPodSelector() != "" && !snap.Mirror.Has(ebbv1.Feature_FEATURE_ALLOC_LABELS):
		return fmt.Errorf("a pod selector does not work on %s, whose %ss have no labels", snap.Mirror.Head.GetCluster(), snap.AllocWord())
	case r.GracePeriod != nil && !snap.Mirror.Has(ebbv1.Feature_FEATURE_GRACE_PERIOD):
		return fmt.Errorf("a grace period cannot be set on %s, where each job has its own", snap.Mirror.Head.GetCluster())
	case r.GetSurge() && !snap.Mirror.Has(ebbv1.Feature_FEATURE_SURGE_ON_REQUEST):
		return fmt.Errorf("a request cannot ask for surge on %s, where a job opts in with ebb.surge", snap.Mirror.Head.GetCluster())
	case r.ExcludeFromLoadBalancers && !snap.Mirror.Has(ebbv1.Feature_FEATURE_LOAD_BALANCER_EXCLUSION):
		return fmt.Errorf("a node cannot be excluded from load balancers on %s, which has no label for that", snap.Mirror.Head.GetCluster())
	default:
		return nil
	}
}

// CheckSelector returns what makes a selector of nodes invalid.
func CheckSelector(selector string) error { return checkSelector("selector", selector) }

func checkSelector(field, selector string) error {
	if err := checkSize(field, len(selector), maxMessageBytes); err != nil {
		return err
	}
	if _, err := state.ParseSelector(selector); err != nil {
		return fmt.Errorf("%s %q: %w", field, words.Clip(selector, 100), err)
	}
	return nil
}

// CheckCancelRequest returns what makes a request invalid on any cluster.
func CheckCancelRequest(r *ebbv1.CancelRequest) error {
	given := slices.DeleteFunc([]bool{len(r.Nodes) > 0, r.RequestId != "", r.All}, func(set bool) bool { return !set })
	if len(given) != 1 {
		return errors.New("say what to cancel with exactly one of: nodes, a request id, all")
	}
	var nodes error
	if len(r.Nodes) > 0 {
		nodes = checkNodes(r.Nodes)
	}
	return cmp.Or(checkID(r.Id), nodes, checkID(r.RequestId), checkSize("the message", len(r.Message), maxMessageBytes))
}

// CheckCordonRequest returns what makes a request invalid on any cluster.
func CheckCordonRequest(r *ebbv1.CordonRequest) error {
	nodes := checkNodes(r.Nodes)
	if selects := strings.TrimSpace(r.Selector) != ""; selects && len(r.Nodes) > 0 {
		return errors.New("say what to cordon with either nodes or a selector")
	} else if selects {
		nodes = checkSelector("selector", r.Selector)
	}
	return cmp.Or(checkID(r.Id), nodes, checkSize("the message", len(r.Message), maxMessageBytes), checkSize("requested_by (--requested-by)", len(r.RequestedBy), limits.MaxIDBytes))
}

// CheckRestoreRequest returns what makes a request invalid on any cluster.
func CheckRestoreRequest(r *ebbv1.RestoreRequest) error {
	chooses := slices.DeleteFunc([]bool{r.RequestId != "", strings.TrimSpace(r.Selector) != "", r.All}, func(set bool) bool { return !set })
	switch {
	case r.BootId != "" && !r.StartingUp:
		return errors.New("boot_id goes only with starting_up")
	case len(chooses) == 0:
		return cmp.Or(checkID(r.Id), checkNodes(r.Nodes), checkSize("boot_id", len(r.BootId), limits.MaxIDBytes))
	case len(chooses) > 1 || len(r.Nodes) > 0 || r.StartingUp:
		return errors.New("say what to restore with exactly one of: nodes, a request id, a selector, all")
	default:
		return cmp.Or(checkID(r.Id), checkID(r.RequestId), checkSelector("selector", r.Selector))
	}
}

func checkID(id string) error { return checkSize("the id", len(id), limits.MaxIDBytes) }

func checkNodes(names []string) error {
	switch {
	case len(names) == 0:
		return errors.New("the request names no node")
	case len(names) > MaxNodes:
		return fmt.Errorf("the request names %d nodes, and the limit is %d", len(names), MaxNodes)
	case slices.ContainsFunc(names, func(name string) bool { return strings.TrimSpace(name) == "" }):
		return errors.New("a node's name is empty")
	default:
		return nil
	}
}

func checkDuration(field string, d *durationpb.Duration) error {
	switch {
	case d.GetSeconds() < 0 || d.GetNanos() < 0:
		return fmt.Errorf("%s is negative: %s", field, d.AsDuration())
	case d.AsDuration() > maxDuration:
		return fmt.Errorf("%s is over the limit of 365 days", field)
	case d != nil && !d.IsValid():
		return fmt.Errorf("%s is not a duration: its nanos are a second or more", field)
	default:
		return nil
	}
}

func checkMeta(meta map[string]string) error {
	if len(meta) > maxMetaKeys {
		return fmt.Errorf("meta has %d keys, and the limit is %d", len(meta), maxMetaKeys)
	}
	size := 0
	for key, value := range meta {
		if key == "" {
			return errors.New("a meta key is empty")
		}
		size += len(key) + len(value)
	}
	return checkSize("meta", size, maxMetaBytes)
}

func checkSize(field string, size, limit int) error {
	if size > limit {
		return fmt.Errorf("%s is %d bytes long, and the limit is %d", field, size, limit)
	}
	return nil
}
