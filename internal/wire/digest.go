package wire

import (
	"cmp"
	"hash/fnv"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Digest returns Accepted.digest for a request. It leaves out the id and the text, which do not change what the request does.
func Digest(r *ebbv1.DrainRequest) uint64 { return digestOf(withoutText(r)) }

// RollDigest does the same for a roll. It leaves out the options of the roll's drains, since those can be changed.
func RollDigest(r *ebbv1.RollRequest) uint64 {
	r = proto.CloneOf(r)
	d := cmp.Or(r.Drain, &ebbv1.DrainRequest{})
	r.Id, r.StepTime, r.Drain = "", nil, &ebbv1.DrainRequest{
		Nodes: d.Nodes, Selector: d.Selector, Concurrency: d.Concurrency, Spacing: d.Spacing, OneAtATimeBy: d.OneAtATimeBy, ReturnTimeout: d.ReturnTimeout, MaxFailures: d.MaxFailures,
	}
	return digestOf(r)
}

// RollKind returns the kind of a request on roll.request.
func RollKind(r *ebbv1.RollRequest) ebbv1.RequestKind {
	if r.UpdateOf != "" {
		return ebbv1.RequestKind_REQUEST_KIND_ROLL_UPDATE
	}
	return ebbv1.RequestKind_REQUEST_KIND_ROLL
}

func withoutText(r *ebbv1.DrainRequest) *ebbv1.DrainRequest {
	r = proto.CloneOf(cmp.Or(r, &ebbv1.DrainRequest{}))
	r.Id, r.Message, r.Meta, r.RequestedBy = "", "", nil, ""
	// A command with --cluster may set update by itself.
	r.Update = false
	return r
}

func digestOf(m proto.Message) uint64 {
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	digest := fnv.New64a()
	_, _ = digest.Write(data)
	return digest.Sum64()
}

// MatchesNodes reports whether an answer is about the named nodes. It returns true when it cannot tell,
// which is when the request used a selector or the answer lists only some of its nodes.
func MatchesNodes(answer *ebbv1.Accepted, names []string) bool {
	if len(names) == 0 || len(answer.Nodes) < int(answer.Total) {
		return true
	}
	// The answer to a cancel lists a node once for its drain, and once for each of its rolls.
	ids, listed := map[string]bool{}, map[string]bool{}
	for _, n := range answer.Nodes {
		ids[n.Node.Id] = true
		listed[n.Node.Name], listed["node/"+n.Node.Name], listed[n.Node.Id] = true, true, true
	}
	return len(ids) <= len(names) && !slices.ContainsFunc(names, func(name string) bool {
		return !listed[name] && !slices.ContainsFunc(answer.Nodes, func(n *ebbv1.AcceptedNode) bool { return strings.HasPrefix(n.Node.Id, name) })
	})
}
