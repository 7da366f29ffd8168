package state

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// The keys under which a node has its TagStatus. On Nomad they have a prefix.
const (
	ResultKey = "ebb.drain-result"
	StatusKey = "ebb.drain-status"
)

// The words that a TagStatus begins with. The last three are also its result.
const (
	StatusQueued    = "queued"
	StatusRunning   = "running"
	ResultComplete  = "complete"
	ResultFailed    = "failed"
	ResultCancelled = "cancelled"
)

// maxTagValue is the longest value that a policy file can match. An annotation may be 256 times as long.
const maxTagValue = 1024

// NewTag returns a tag that has no time yet.
func NewTag(kind ebbv1.TagKind, key, value, effect string) *ebbv1.Tag {
	if len(value) > maxTagValue {
		value = fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(value)))
	}
	return &ebbv1.Tag{Kind: kind, Key: key, Value: value, Effect: effect}
}

// SameTag reports whether two tags differ at most in their times.
func SameTag(a, b *ebbv1.Tag) bool {
	return a.GetKind() == b.GetKind() && a.GetKey() == b.GetKey() && a.GetValue() == b.GetValue() && a.GetEffect() == b.GetEffect()
}

// TagKey spells a tag's kind and key as MirrorHead.tag_keys does.
func TagKey(kind ebbv1.TagKind, key string) string { return words.Enum(kind) + " " + key }

// TagKeys returns, in order, the TagKey of each tag of these kinds that the policy has a trigger for.
func TagKeys(policy *ebbv1.Policy, kinds ...ebbv1.TagKind) (keys []string) {
	for _, t := range policy.GetTriggers() {
		if slices.Contains(kinds, t.Tag.GetKind()) {
			keys = append(keys, TagKey(t.Tag.Kind, t.Tag.Key))
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// ShowsTag reports whether the mirror says which nodes have a pattern's key.
func (m *Mirror) ShowsTag(p *ebbv1.TagPattern) bool {
	return slices.Contains(m.Head.GetTagKeys(), TagKey(p.Kind, p.Key))
}

func patternText(p *ebbv1.TagPattern) string {
	text := TagKey(p.Kind, p.Key)
	if p.Value != nil {
		text += "=" + *p.Value
	}
	if p.Effect != "" {
		text += ":" + p.Effect
	}
	return text
}

// TagOn returns the node's tag that the trigger matches, or nil.
func (t *Trigger) TagOn(node *ebbv1.Node) *ebbv1.Tag {
	p := t.Tag
	for _, tag := range node.GetTags() {
		if tag.Kind == p.GetKind() && tag.Key == p.GetKey() && (p.Value == nil || *p.Value == tag.Value) && (p.Effect == "" || p.Effect == tag.Effect) && t.Covers(node) {
			return tag
		}
	}
	return nil
}

// NewestTag returns the tag that last asked for a node's drain, and the first trigger that matches it. It ignores dry runs. Both are nil if there is none.
func (p *Policy) NewestTag(node *ebbv1.Node) (trigger *Trigger, newest *ebbv1.Tag) {
	if len(node.GetTags()) == 0 {
		return nil, nil
	}
	for _, t := range p.CompiledTriggers {
		if tag := t.TagOn(node); tag != nil && !t.DryRun && (newest == nil || tag.Since.AsTime().After(newest.Since.AsTime())) {
			trigger, newest = t, tag
		}
	}
	return trigger, newest
}

// AnswersTags reports whether the policy drains nodes for any tag.
func (p *Policy) AnswersTags() bool {
	return slices.ContainsFunc(p.CompiledTriggers, func(t *Trigger) bool { return t.Tag != nil && !t.DryRun })
}

// NewTagStatus returns the status that begins with this word.
func NewTagStatus(word, detail string) *ebbv1.TagStatus {
	status := &ebbv1.TagStatus{Text: word + ": " + detail}
	if isResult(word) {
		status.Result = word
	}
	return status
}

// drainPrefix comes before the id of a drain in a status.
const drainPrefix = " (drain "

// DrainTagStatus is NewTagStatus for a tag that has a drain.
func DrainTagStatus(word, detail, drainID string) *ebbv1.TagStatus {
	return NewTagStatus(word, detail+drainPrefix+drainID+")")
}

// Answered reports whether a status, which may be nil, was written after the trigger had fired for the node's tag.
func Answered(status *ebbv1.TagStatus) bool {
	return status.GetResult() != "" || strings.Contains(status.GetText(), drainPrefix)
}

// BackInService returns the status that replaces a complete one when the node's cordon is lifted.
func BackInService() *ebbv1.TagStatus {
	return NewTagStatus(ResultCancelled, "the node is back in service")
}

func isResult(word string) bool {
	return word == ResultComplete || word == ResultFailed || word == ResultCancelled
}

// SameStatus reports whether two statuses say the same. Either may be nil.
func SameStatus(a, b *ebbv1.TagStatus) bool {
	return a.GetResult() == b.GetResult() && a.GetText() == b.GetText()
}

// ResultRemoved reports whether someone has removed a node's result between two readings of its status, which asks for a new drain.
// ebb writes the result and the text together, so the text shows a removal even if the result itself was never read.
func ResultRemoved(before, after *ebbv1.TagStatus) bool {
	word, _, _ := strings.Cut(after.GetText(), ":")
	return after.GetResult() == "" && !SameStatus(before, after) && (isResult(word) || word == "" && before.GetResult() != "")
}
