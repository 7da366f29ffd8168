// Package config reads the policy file.
package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/ebb/ebb/internal/core/notifier"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/step"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// These limits keep the policy small enough for one stored record. A limit on the file's size is not enough,
// because a YAML alias can repeat any part of the file.
const (
	maxBytes      = 256 << 10
	maxItems      = 200
	maxValueBytes = 1024
)

// Contents is what a policy file says. Only Policy is stored. The rest can hold secrets, and never leaves the process that has read it.
type Contents struct {
	Policy *ebbv1.Policy
	// Steps has the definition of each of Policy.Steps, in the same order.
	Steps  []step.Step
	Notify []notifier.Target
}

// Load reads a policy file. Its errors have the file, the line and the cause.
func Load(path string) (Contents, error) {
	data, err := readBytes(path)
	if err != nil {
		return Contents{}, err
	}
	return read(path, data)
}

func readBytes(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if len(data) > maxBytes {
		return nil, fmt.Errorf("%s: it is over the limit of %d bytes", path, maxBytes)
	}
	return data, err
}

func read(path string, data []byte) (Contents, error) {
	c := Contents{Policy: &ebbv1.Policy{}}
	if err := c.parse(data); err != nil {
		cause := linePrefix.ReplaceAllString(words.Clip(err.Error(), maxValueBytes), "$1")
		return Contents{}, errors.New(path + ":" + strings.Replace(cause, "that cannot start any token", "that cannot start a key or a value, such as a tab, ` or @", 1))
	}
	return c, nil
}

var linePrefix = regexp.MustCompile(`^(?:yaml:)?(?: ?line (\d+))?`)

func (c *Contents) parse(data []byte) error {
	var document, another yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	policy := c.Policy
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	if err := decoder.Decode(&another); err == nil && another.Content[0].Tag != nullTag {
		return errorAt(&another, "a second document begins here, and there may be only one")
	} else if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	var triggers []*yaml.Node
	err := readMap(document.Content[0], fields{
		// Limits on all drains together.
		"limits": func(n *yaml.Node) error { return readLimits(n, policy) },
		// Turns the capacity check off, for a cluster whose autoscaler adds nodes only for pending work. Default: false.
		"no_room_check": flag(&policy.NoRoomCheck),
		// Acts as if every request had `--exclude-from-load-balancers`. Default: false.
		"exclude_from_load_balancers": flag(&policy.ExcludeFromLoadBalancers),
		// The annotations that keep a pod from being evicted, each as `KEY=VALUE`, or as `KEY` for any value. `[]` means none.
		// Default: `karpenter.sh/do-not-disrupt=true` and `cluster-autoscaler.kubernetes.io/safe-to-evict=false`.
		"protecting_annotations": func(n *yaml.Node) error { return readProtection(n, policy) },
		// When and how the agents reboot their nodes.
		"reboots": func(n *yaml.Node) error { return readReboots(n, policy) },
		// A list of the servers that ebb sends events to.
		"notify": each(c.readNotifyTarget),
		// A list of at most 32 steps that drains wait for.
		"steps": each(func(n *yaml.Node) error { return c.readStep(n, data) }),
		// A list of the conditions and tags that make ebb drain a node.
		"triggers": each(func(n *yaml.Node) error {
			triggers = append(triggers, n)
			return readTrigger(n, policy)
		}),
	})
	if err != nil {
		return err
	}
	compiled, err := state.CompilePolicy(policy)
	for i, t := range policy.Triggers {
		if !t.DryRun && compiled.Opening(time.Now(), t.Deadline).IsZero() {
			return errorAt(triggers[i], "no window is long enough for this trigger's deadline of %s", t.Deadline.AsDuration())
		}
	}
	return cmp.Or(err, checkReboots(document.Content[0], compiled))
}

func readLimits(n *yaml.Node, policy *ebbv1.Policy) error {
	return readMap(n, fields{
		// How many nodes may be out of service at once, as a count or a percentage. A percentage is rounded down, to at least one node.
		// The nodes of rolls count, and so do those that a request holds until they are restored. Default: no limit.
		"max_draining": into(&policy.MaxDraining, parseShare),
		// The minimum time between the starts of any two drains.
		"spacing": into(&policy.Spacing, parseDuration),
		// A list of the windows in which drains may start. Default: any time.
		"windows": each(func(n *yaml.Node) error { return readWindow(n, policy) }),
	})
}

func readProtection(n *yaml.Node, policy *ebbv1.Policy) error {
	if n.Tag == nullTag {
		return errorAt(n, "protecting_annotations is empty; leave it out for the default, or write [] for none")
	}
	policy.Protection = &ebbv1.Protection{}
	return each(func(n *yaml.Node) error {
		if resolve(n).Kind == yaml.MappingNode {
			return errorAt(n, "write a protecting annotation as KEY=VALUE, or as KEY for any value")
		}
		var annotation string
		err := into(&annotation, parseAnnotation)(n)
		policy.Protection.Annotations = append(policy.Protection.Annotations, annotation)
		return err
	})(n)
}

func readWindow(n *yaml.Node, policy *ebbv1.Policy) error {
	w := &ebbv1.Window{}
	policy.Windows = append(policy.Windows, w)
	return readMap(n, fields{
		// The days on which the window opens, such as `[sat, sun]`. Default: every day.
		"days": func(n *yaml.Node) error {
			err := each(func(n *yaml.Node) error {
				var days []uint32
				err := into(&days, state.ParseDays)(n)
				for _, day := range days {
					if !slices.Contains(w.Days, day) {
						w.Days = append(w.Days, day)
					}
				}
				return err
			})(n)
			if err == nil && len(w.Days) == 0 {
				return errorAt(n, "days is empty; leave it out for every day")
			}
			return err
		},
		// The time of day at which the window opens, such as `"22:00"`. It is required.
		"from": into(&w.From, state.ParseTimeOfDay),
		// The time of day at which the window closes, which may be on the next day. It is required.
		"to": into(&w.To, state.ParseTimeOfDay),
		// The time zone of those times, such as `Europe/Berlin`. Default: UTC.
		"timezone": into(&w.Timezone, state.ParseZone),
	}, "from", "to")
}
