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
		"concurrency": into(&d.Concurrency, parseConcurrency), "one_at_a_time_by": into(&d.OneAtATimeBy, parseLabelKey),
		"spacing": into(&d.Spacing, parseDuration), "min_interval": into(&r.MinInterval, parseDuration),
		"windows":      each(func(n *yaml.Node) error { return readWindow(n, windows) }),
		"max_failures": func(n *yaml.Node) error { d.MaxFailures = new(uint32); return into(d.MaxFailures, parseCount)(n) },
		"deadline":     into(&d.Deadline, parsePositiveDuration), "on_deadline": into(&d.OnDeadline, parseOnDeadline),
		"retry_after": into(&r.RetryAfter, parsePositiveDuration), "return_timeout": into(&d.ReturnTimeout, parsePositiveDuration),
		"settle": into(&d.Settle, parseDuration), "grace_period": into(&d.GracePeriod, parsePositiveDuration),
		"steering": flag(&r.Steering), "surge": optionalFlag(&d.Surge), "stop_batch": optionalFlag(&d.StopBatch),
		"ignore_system": optionalFlag(&d.IgnoreSystem), "delete_emptydir_data": optionalFlag(&d.DeleteEmptydirData),
		"evict_unmanaged": optionalFlag(&d.EvictUnmanaged), "evict_protected": optionalFlag(&d.EvictProtected),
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
