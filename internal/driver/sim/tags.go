package sim

import (
	"context"
	"strconv"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (n *node) tagStatus() *ebbv1.TagStatus {
	if len(n.tags) == 0 && state.SameStatus(n.status, nil) {
		return nil
	}
	return &ebbv1.TagStatus{Result: n.status.GetResult(), Text: n.status.GetText(), NodeVersion: strconv.Itoa(n.version)}
}

// DeclareTags makes full reports declare that they show the tags with these keys, which are all labels.
func (c *controls) DeclareTags(keys ...string) {
	c.tagKeys = nil
	for _, key := range keys {
		c.tagKeys = append(c.tagKeys, state.TagKey(ebbv1.TagKind_TAG_KIND_LABEL, key))
	}
}

// Tag gives a node this tag and no other, or with an empty key none. With removeResult, the same change removes the node's result.
func (c *controls) Tag(name, key, value string, removeResult bool) {
	c.editNode(name, func(n *node) {
		if n.tags = nil; key != "" {
			n.tags = []*ebbv1.Tag{state.NewTag(ebbv1.TagKind_TAG_KIND_LABEL, key, value, "")}
		}
		if removeResult {
			n.status = &ebbv1.TagStatus{Text: n.status.GetText()}
		}
	})
}

// TagStatus returns the result and the text that a node has now.
func (c *controls) TagStatus(name string) (result, text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.inv.byName[name].status.GetResult(), c.inv.byName[name].status.GetText()
}

// SetTagStatus implements driver.StatusWriter. As on Kubernetes, it applies only to the version of the node that the caller saw.
func (c *Cluster) SetTagStatus(_ context.Context, target *ebbv1.Node, status *ebbv1.TagStatus) error {
	return c.callOnNode(Cordon, target.Id, func(n *node) {
		if target.TagStatus.GetNodeVersion() == strconv.Itoa(n.version) {
			n.status = status
			c.feed.publishNode(n)
		}
	})
}
