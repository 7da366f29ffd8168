package nomad

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/hashicorp/nomad/api"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// With the prefix "unique.", a key does not give the node a class of its own, which would slow Nomad's scheduler.
const (
	resultKey = "unique." + state.ResultKey
	statusKey = "unique." + state.StatusKey
)

var _ interface {
	driver.Configurer
	driver.StatusWriter
} = (*Driver)(nil)

// tagFilter knows which meta keys the policy has triggers for.
type tagFilter struct {
	// configured is the policy from the last call of Configure.
	configured *ebbv1.Policy
	keys       atomic.Pointer[[]string]
}

func (f *tagFilter) tagKeys() []string { return *cmp.Or(f.keys.Load(), new([]string)) }

// Configure implements driver.Configurer.
func (f *tagFilter) Configure(policy *ebbv1.Policy) (changed bool) {
	if policy == f.configured {
		return false
	}
	keys := state.TagKeys(policy, ebbv1.TagKind_TAG_KIND_META)
	f.configured, changed = policy, !slices.Equal(keys, f.tagKeys())
	f.keys.Store(&keys)
	return changed
}

// withTags adds the tags to one watch's reports. It takes them from the labels, because cached nodes may be older than the policy.
func (f *tagFilter) withTags(report func(driver.Report)) func(driver.Report) {
	keys := f.tagKeys()
	return func(r driver.Report) {
		if r.Full != nil {
			r.Full = new(*r.Full)
			r.Full.TagKeys = keys
		}
		r.Nodes = slices.Clone(r.Nodes)
		for i, node := range r.Nodes {
			if tags := tagsOf(node.Labels, "meta.", keys); len(tags) > 0 || node.TagStatus != nil {
				node = proto.CloneOf(node)
				if node.Tags = tags; len(tags) > 0 {
					node.TagStatus = cmp.Or(node.TagStatus, &ebbv1.TagStatus{})
				} else if state.SameStatus(node.TagStatus, nil) {
					node.TagStatus = nil
				}
				r.Nodes[i] = node
			}
		}
		report(r)
	}
}

// tagsOf returns the entries that have the prefix followed by one of the keys. An empty value counts as no entry.
func tagsOf(entries map[string]string, prefix string, keys []string) (tags []*ebbv1.Tag) {
	if len(keys) == 0 {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if key, ok := strings.CutPrefix(name, prefix); ok && entries[name] != "" && slices.Contains(keys, state.TagKey(ebbv1.TagKind_TAG_KIND_META, key)) {
			tags = append(tags, state.NewTag(ebbv1.TagKind_TAG_KIND_META, key, entries[name], ""))
		}
	}
	return tags
}

func tagStatusOf(meta map[string]string) *ebbv1.TagStatus {
	if meta[resultKey] == "" && meta[statusKey] == "" {
		return nil
	}
	return &ebbv1.TagStatus{Result: meta[resultKey], Text: meta[statusKey]}
}

// SetTagStatus implements driver.StatusWriter. The node's own agent keeps the meta, and the servers learn of a change seconds later.
// Nomad has no conditional write for it, so the agent is asked first whether the mirror is behind.
func (d *Driver) SetTagStatus(ctx context.Context, target *ebbv1.Node, status *ebbv1.TagStatus) error {
	if target.Down {
		return nil
	}
	var live api.NodeMetaResponse
	if _, err := d.client.get(ctx, "/v1/client/metadata", &live, api.QueryOptions{Params: map[string]string{"node_id": target.Id}}); err != nil {
		return fmt.Errorf("ask the node's agent, which may be down, for its meta: %w", err)
	}
	written := tagStatusOf(live.Meta)
	if state.SameStatus(written, status) || state.ResultRemoved(target.TagStatus, written) ||
		!slices.EqualFunc(tagsOf(live.Meta, "", d.tagKeys()), target.Tags, state.SameTag) {
		return nil
	}
	if status.GetResult() == state.ResultComplete {
		if n, err := d.client.node(ctx, target.Id, 0); err != nil || !n.record().Cordoned {
			return err
		}
	}
	meta := map[string]*string{resultKey: nil, statusKey: nil}
	if status != nil {
		meta[statusKey] = &status.Text
	}
	if status.GetResult() != "" {
		meta[resultKey] = &status.Result
	}
	q := (&api.QueryOptions{AuthToken: d.client.secret.get()}).WithContext(ctx)
	_, err := d.client.api.Nodes().Meta().Apply(&api.NodeMetaApplyRequest{NodeID: target.Id, Meta: meta}, q)
	return d.client.explain("write the drain's status in the node's meta", err)
}
