package config

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/core/notifier"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (c *Contents) readNotifyTarget(n *yaml.Node) error {
	var t notifier.Target
	var stuckAfter *durationpb.Duration
	known := targetFields(&t.Server)
	maps.Copy(known, fields{
		// The target's name in status, logs and metrics. ebb stores the target's position under it, so give a name if the URL may change.
		// Default: `target-` and a hash of `url` as it is written.
		"name": into(&t.Name, parseTargetName),
		// A list of the subjects to send. A `*` matches any text, as in `roll.*` or `"*"`.
		// Default: `drain.complete`, `drain.failed`, `drain.stuck`, `gate.failed`, `node.overdue`, `roll.halted` and `roll.ended`.
		"events": func(n *yaml.Node) error { return readEvents(n, &t.Events) },
		// The form of a notice: `cloudevents` or `slack`. Default: `cloudevents`.
		"format": into(&t.Format, parseFormat),
		// A name for this ebb. It is the CloudEvents `source`, and the first word of a Slack message.
		"source": into(&t.Source, parseSource),
		// How long a drain must be blocked before this target gets `drain.stuck`. Default: 10m.
		"stuck_after": into(&stuckAfter, parsePositiveDuration),
	})
	if err := readMap(n, known, "url"); err != nil {
		return err
	}
	if t.Events == nil {
		t.Events = notifier.DefaultEvents
	}
	if slices.Contains(t.Events, wire.DrainStuck) {
		t.StuckAfter = cmp.Or(stuckAfter.AsDuration(), notifier.DefaultStuckAfter)
	}
	// The default name follows the url as it is written, and so stays the same when the list is reordered or the url's file changes.
	url := t.Server.URL
	t.Name = cmp.Or(t.Name, fmt.Sprintf("target-%.4x", sha256.Sum256([]byte(url.Text+"\n"+url.File+"\n"+url.Env))))
	switch {
	case stuckAfter != nil && t.StuckAfter == 0:
		return errorAt(n, "stuck_after is for the event %s, and this target does not list it", wire.DrainStuck)
	case t.Format == "" && strings.HasPrefix(url.Text, "https://hooks.slack.com/services/"):
		return errorAt(n, "Slack does not take CloudEvents; add format: slack")
	case slices.ContainsFunc(c.Notify, func(other notifier.Target) bool { return strings.EqualFold(other.Name, t.Name) }):
		return errorAt(n, "an earlier target has the same name, or the same url and no name; give each a name of its own")
	}
	t.Format = cmp.Or(t.Format, notifier.CloudEvents)
	c.Notify = append(c.Notify, t)
	c.Policy.Notify = storedNotify(c.Notify)
	return nil
}

// storedNotify returns all that the coordinator may know of the targets.
func storedNotify(targets []notifier.Target) *ebbv1.Notify {
	stored := &ebbv1.Notify{Targets: uint32(len(targets))}
	var times []time.Duration
	for _, t := range targets {
		if t.StuckAfter > 0 && !slices.Contains(times, t.StuckAfter) {
			times = append(times, t.StuckAfter)
		}
	}
	for _, after := range slices.Sorted(slices.Values(times)) {
		stored.StuckAfter = append(stored.StuckAfter, durationpb.New(after))
	}
	return stored
}

func readEvents(n *yaml.Node, to *[]string) error {
	err := each(func(n *yaml.Node) error {
		var events []string
		err := into(&events, parseEvents)(n)
		*to = append(*to, events...)
		return err
	})(n)
	if *to = slices.Compact(slices.Sorted(slices.Values(*to))); err == nil && len(*to) == 0 {
		return errorAt(n, "events is empty; leave it out for %s", strings.Join(notifier.DefaultEvents, ", "))
	}
	return err
}

// parseEvents reads subjects and patterns such as roll.*, with commas.
func parseEvents(text string) (events []string, err error) {
	for pattern := range strings.SplitSeq(strings.ToLower(text), ",") {
		matched := slices.DeleteFunc(wire.EventSubjects(), func(subject string) bool {
			matches, _ := path.Match(strings.TrimSpace(pattern), subject)
			return !matches
		})
		if len(matched) == 0 {
			return nil, errors.New("is not an event; the events are " + strings.Join(wire.EventSubjects(), ", "))
		}
		events = append(events, matched...)
	}
	return events, nil
}

func parseFormat(text string) (notifier.Format, error) {
	if format := notifier.Format(strings.ToLower(text)); format == notifier.CloudEvents || format == notifier.Slack {
		return format, nil
	}
	return "", fmt.Errorf("is neither %s nor %s", notifier.CloudEvents, notifier.Slack)
}

var (
	targetNameForm = regexp.MustCompile(`^[\w-]{1,63}$`)
	sourceForm     = regexp.MustCompile(`^[A-Za-z/][\w./:-]{0,199}$`)
)

func parseTargetName(text string) (string, error) {
	if !targetNameForm.MatchString(text) {
		return "", errors.New("is not a name of up to 63 letters, digits, - and _")
	}
	return text, nil
}

func parseSource(text string) (string, error) {
	if !sourceForm.MatchString(text) {
		return "", errors.New("is not a name such as prod-eu or ebb/prod-eu, of up to 200 bytes with no spaces")
	}
	return text, nil
}
