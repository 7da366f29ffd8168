package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func readReboots(n *yaml.Node, policy *ebbv1.Policy) error {
	d, windows := &ebbv1.DrainRequest{}, &ebbv1.Policy{}
	r := &ebbv1.Reboots{Drain: d}
	err := readMap(n, fields{
		// How many nodes are out of service at a time. Control plane nodes always go one at a time. Default: 1.
		"concurrency": into(&d.Concurrency, parseConcurrency),
		// The same as `--one-at-a-time-by` of `ebb drain`.
		"one_at_a_time_by": into(&d.OneAtATimeBy, parseLabelKey),
		// The same as `--spacing` of `ebb drain`.
		"spacing": into(&d.Spacing, parseDuration),
		// The minimum time between two reboots of one node. Default: 1h.
		"min_interval": into(&r.MinInterval, parseDuration),
		// A list of the windows in which reboots may start. A window has to hold the drain's whole `deadline`, but not the reboot. Default: any time.
		"windows": each(func(n *yaml.Node) error { return readWindow(n, windows) }),
		// No other node starts once this many have failed or been forced. 0 means no limit. Default: 1.
		"max_failures": func(n *yaml.Node) error { d.MaxFailures = new(uint32); return into(d.MaxFailures, parseCount)(n) },
		// How long a drain may take. Default: 1h.
		"deadline": into(&d.Deadline, parsePositiveDuration),
		// What a drain does at its deadline: `fail` or `force`. Default: `fail`.
		"on_deadline": into(&d.OnDeadline, parseOnDeadline),
		// With this, a node whose drain fails goes back into service, does not count as a failure, and is tried again after this long.
		"retry_after": into(&r.RetryAfter, parsePositiveDuration),
		// How long a node may take to come back. Default: 30m.
		"return_timeout": into(&d.ReturnTimeout, parsePositiveDuration),
		// Keeps replacements off the nodes that wait for a reboot. Default: false.
		"steering": flag(&r.Steering),
		// The same as `--settle` of `ebb drain`. Default: 0s.
		"settle": into(&d.Settle, parseDuration),
		// The same as `--grace-period` of `ebb drain`.
		"grace_period": into(&d.GracePeriod, parsePositiveDuration),
		// The same as `--surge` of `ebb drain`. Default: false.
		"surge": optionalFlag(&d.Surge),
		// The same as `--stop-batch` of `ebb drain`. Default: false.
		"stop_batch": optionalFlag(&d.StopBatch),
		// The same as `--ignore-system` of `ebb drain`. Default: false.
		"ignore_system": optionalFlag(&d.IgnoreSystem),
		// The same as `--delete-emptydir-data` of `ebb drain`. Default: false.
		"delete_emptydir_data": optionalFlag(&d.DeleteEmptydirData),
		// The same as `--evict-unmanaged` of `ebb drain`. Default: false.
		"evict_unmanaged": optionalFlag(&d.EvictUnmanaged),
		// The same as `--evict-protected` of `ebb drain`. Default: false.
		"evict_protected": optionalFlag(&d.EvictProtected),
	})
	r.Windows, policy.Reboots = windows.Windows, r
	return err
}

func optionalFlag(to **bool) reader {
	return func(n *yaml.Node) error {
		*to = new(false)
		return flag(*to)(n)
	}
}

func parseConcurrency(text string) (uint32, error) {
	n, err := parseCount(text)
	if err != nil || n == 0 || n > rules.MaxRollConcurrency {
		return 0, fmt.Errorf("is not a count from 1 to %d", rules.MaxRollConcurrency)
	}
	return n, nil
}

func parseLabelKey(text string) (string, error) {
	if len(validation.IsQualifiedName(text)) > 0 {
		return "", errors.New("is not the key of a label, such as topology.kubernetes.io/zone")
	}
	return text, nil
}

// checkReboots returns an error if a reboot's drain fits in no window. root is the file's top mapping.
func checkReboots(root *yaml.Node, policy *state.Policy) error {
	r := policy.GetReboots()
	if r == nil {
		return nil
	}
	own, _ := state.CompilePolicy(&ebbv1.Policy{Windows: r.Windows})
	deadline := cmp.Or(r.Drain.Deadline, durationpb.New(rules.DefaultDeadline))
	problem := "no window is long enough"
	if !policy.Opening(time.Now(), deadline).IsZero() && !own.Opening(time.Now(), deadline).IsZero() {
		if overlap(policy, own, deadline) {
			return nil
		}
		problem = "the windows of limits and those of reboots both apply, and are never open together for long enough"
	}
	keys := resolve(root).Content
	return errorAt(keys[slices.IndexFunc(keys, func(n *yaml.Node) bool { return n.Value == "reboots" })],
		"%s for the reboots' deadline of %s", problem, deadline.AsDuration())
}

// overlap reports whether the windows of both policies let a drain start at the same time. It looks a year ahead, since clocks change.
func overlap(a, b *state.Policy, deadline *durationpb.Duration) bool {
	for at, end := time.Now(), time.Now().AddDate(1, 0, 0); at.Before(end); {
		first := a.Opening(at, deadline)
		if first.IsZero() {
			return false
		}
		if at = b.Opening(first, deadline); at.IsZero() || at.Equal(first) {
			return !at.IsZero()
		}
	}
	return false
}
