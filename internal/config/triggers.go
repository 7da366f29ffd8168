package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func readTrigger(n *yaml.Node, policy *ebbv1.Policy) error {
	t := &ebbv1.Trigger{Spacing: durationpb.New(10 * time.Minute), MaxCordoned: &ebbv1.Share{Amount: 10, Percent: true}, Backoff: durationpb.New(5 * time.Minute)}
	var c condition
	withdraw := true
	err := readMap(n, fields{
		// A node's condition, as `Type`, `Type=Status` or `Type=Status,Duration`.
		"condition": into(&c, parseCondition),
		// A label of a Kubernetes node, as `KEY=VALUE`, or as `KEY` for any value.
		"label": tagInto(&t.Tag, parseLabelTag),
		// An annotation of a Kubernetes node, written like a label.
		"annotation": tagInto(&t.Tag, parseAnnotationTag),
		// A taint, written like a label and optionally followed by `:Effect`.
		// With `NoExecute`, Kubernetes itself evicts the pods at once, whatever their budgets say.
		"taint": tagInto(&t.Tag, parseTaintTag),
		// A meta key of a Nomad node, written like a label.
		"meta": tagInto(&t.Tag, parseMetaTag),
		// How long the node must have had the condition or the tag. A tag's time counts from when ebb first saw it. Default: 0s.
		"for": into(&t.Lasted, parseDuration),
		// Whether removing the tag withdraws the request. It does not apply to a condition. Default: true.
		"withdraw": flag(&withdraw),
		// The nodes that the trigger watches. Default: every node.
		"selector": into(&t.Selector, parseSelector),
		// The minimum time between the starts of two of the trigger's drains. Default: 10m.
		"spacing": into(&t.Spacing, parseDuration),
		// How many of the watched nodes the trigger may keep cordoned at once, including drained ones. Default: 10%.
		"max_cordoned": into(&t.MaxCordoned, parseShare),
		// How long a drain may take. Default: 1h.
		"deadline": into(&t.Deadline, parsePositiveDuration),
		// What a drain does at its deadline: `fail` or `force`. Default: `fail`.
		"on_deadline": into(&t.OnDeadline, parseOnDeadline),
		// How many times a failed drain is tried again. Default: 0.
		"retries": into(&t.Retries, parseCount),
		// The wait before the first retry. Each later wait is twice the last, up to 64 times this. Default: 5m.
		"backoff": into(&t.Backoff, parsePositiveDuration),
		// The trigger drains nothing, and only reports on `node.triggered` and in status. Default: false.
		"dry_run": flag(&t.DryRun),
		// The same as `--stop-batch` of `ebb drain`. Default: false.
		"stop_batch": flag(&t.StopBatch),
		// The same as `--delete-emptydir-data` of `ebb drain`. Default: false.
		"delete_emptydir_data": flag(&t.DeleteEmptydirData),
		// The same as `--evict-unmanaged` of `ebb drain`. Default: false.
		"evict_unmanaged": flag(&t.EvictUnmanaged),
		// The same as `--evict-protected` of `ebb drain`. Default: false.
		"evict_protected": flag(&t.EvictProtected),
	})
	if err != nil {
		return err
	}
	switch causes := keysAmong(n, "condition", "label", "annotation", "taint", "meta"); {
	case len(causes) == 0:
		return errorAt(n, "a trigger needs one of condition, label, annotation, taint and meta")
	case len(causes) > 1:
		return errorAt(n, "this trigger has both %s and %s; write a trigger for each, or narrow one with a selector", causes[0], causes[1])
	case t.Tag == nil && len(keysAmong(n, "withdraw")) > 0:
		return errorAt(n, "withdraw is for a label, an annotation, a taint or meta, and this trigger has a condition")
	case c.lasted != nil && t.Lasted != nil:
		return errorAt(n, "this trigger has a duration both in its condition and in for")
	}
	t.ConditionType, t.ConditionStatus, t.Lasted, t.NoWithdraw = c.kind, c.status, cmp.Or(c.lasted, t.Lasted), !withdraw
	t.Deadline = cmp.Or(t.Deadline, durationpb.New(rules.DefaultDeadline))
	for _, other := range policy.Triggers {
		if state.TriggerName(other) == state.TriggerName(t) {
			return errorAt(n, "there is a trigger for %s already", state.TriggerName(t))
		}
	}
	policy.Triggers = append(policy.Triggers, t)
	return nil
}

// keysAmong returns those of the keys that a mapping has.
func keysAmong(n *yaml.Node, keys ...string) (found []string) {
	for pair := range slices.Chunk(resolve(n).Content, 2) {
		if slices.Contains(keys, pair[0].Value) {
			found = append(found, pair[0].Value)
		}
	}
	return found
}

func tagInto(to **ebbv1.TagPattern, parse func(string) (*ebbv1.TagPattern, error)) reader {
	return func(n *yaml.Node) error {
		if n.Kind != yaml.ScalarNode {
			return errorAt(n, "expected one KEY=VALUE, or KEY for any value")
		}
		if _, suffix, _ := strings.Cut(n.Value, ","); isDuration(suffix) {
			return errorAt(n, "only a condition ends with a duration; write for: %s on a line of its own", strings.TrimSpace(suffix))
		}
		if err := into(to, parse)(n); err != nil {
			return err
		}
		if key := strings.TrimPrefix((*to).Key, "unique."); key == state.ResultKey || key == state.StatusKey {
			return errorAt(n, "ebb writes %s itself, so it cannot be a trigger", key)
		}
		return nil
	}
}

func isDuration(text string) bool {
	d, err := time.ParseDuration(strings.TrimSpace(text))
	return err == nil && d > 0
}

// splitTag reads KEY or KEY=VALUE. The value may be quoted, as it is in a manifest.
func splitTag(kind ebbv1.TagKind, text string) *ebbv1.TagPattern {
	key, value, hasValue := strings.Cut(text, "=")
	p := &ebbv1.TagPattern{Kind: kind, Key: strings.TrimSpace(key)}
	if value = strings.TrimSpace(value); len(value) >= 2 && strings.ContainsAny(value[:1], `"'`) && value[len(value)-1] == value[0] {
		value = value[1 : len(value)-1]
	}
	if hasValue {
		p.Value = &value
	}
	return p
}

// validLabel reports whether Kubernetes would accept a label or a taint with this key and value.
func validLabel(p *ebbv1.TagPattern) bool {
	return len(validation.IsQualifiedName(p.Key))+len(validation.IsValidLabelValue(p.GetValue())) == 0
}

// plainValue reports whether a value that the cluster does not restrict can be what was meant. KEY==VALUE is the syntax of a selector.
func plainValue(p *ebbv1.TagPattern) bool {
	return words.IsGraphic(p.GetValue()) && !strings.HasPrefix(p.GetValue(), "=")
}

func parseLabelTag(text string) (*ebbv1.TagPattern, error) {
	p := splitTag(ebbv1.TagKind_TAG_KIND_LABEL, text)
	if !validLabel(p) {
		return nil, errors.New("is not a label's KEY or KEY=VALUE, such as example.com/drain=true")
	}
	return p, nil
}

func parseAnnotationTag(text string) (*ebbv1.TagPattern, error) {
	p := splitTag(ebbv1.TagKind_TAG_KIND_ANNOTATION, text)
	if _, err := parseAnnotation(p.Key); err != nil || !plainValue(p) {
		return nil, errors.New("is not an annotation's KEY or KEY=VALUE, such as example.com/drain=true")
	}
	return p, nil
}

var taintEffects = []string{"NoSchedule", "PreferNoSchedule", "NoExecute"}

func parseTaintTag(text string) (*ebbv1.TagPattern, error) {
	text, effect, hasEffect := strings.Cut(text, ":")
	p := splitTag(ebbv1.TagKind_TAG_KIND_TAINT, text)
	if !validLabel(p) {
		return nil, errors.New("is not a taint's KEY, KEY=VALUE, KEY:Effect or KEY=VALUE:Effect, such as example.com/drain:NoSchedule")
	}
	if !hasEffect {
		return p, nil
	}
	i := slices.IndexFunc(taintEffects, func(known string) bool { return strings.EqualFold(known, strings.TrimSpace(effect)) })
	if i < 0 {
		return nil, fmt.Errorf("has an effect that is none of %s", strings.Join(taintEffects, ", "))
	}
	p.Effect = taintEffects[i]
	return p, nil
}

var metaKeyForm = regexp.MustCompile(`^[\pL\pN_][\pL\pN_./-]*$`)

func parseMetaTag(text string) (*ebbv1.TagPattern, error) {
	// A selector may spell a meta key with this prefix too.
	switch p := splitTag(ebbv1.TagKind_TAG_KIND_META, strings.TrimPrefix(text, "meta.")); {
	case !metaKeyForm.MatchString(p.Key) || !plainValue(p):
		return nil, errors.New("is not a meta KEY or KEY=VALUE, such as drain=true")
	case p.Value != nil && *p.Value == "":
		return nil, errors.New("has an empty value, which on Nomad counts as no key; write KEY alone for any value")
	case strings.HasPrefix(p.Key, "connect."):
		return nil, errors.New("is a key of Consul Connect, and ebb does not read those")
	default:
		return p, nil
	}
}
