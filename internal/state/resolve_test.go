package state

import (
	"errors"
	"strings"
	"testing"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func putNode(v *Mirror, node *ebbv1.Node, removed bool) {
	v.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Node{Node: node}, Removed: removed})
}

func fleet() *Mirror {
	v := NewMirror()
	for _, node := range []*ebbv1.Node{
		{Id: "ffff-2", Name: "twin"},
		{Id: "eeee-1", Name: "twin", Down: true},
		{Id: "abcd-1", Name: "db"},
		{Id: "abcd-12", Name: "ffff"},
		{Id: "1234-5", Name: "abcd-1"},
	} {
		putNode(v, node, false)
	}
	return v
}

func wantNode(t *testing.T, v *Mirror, name, id string) {
	t.Helper()
	if node, err := v.Resolve(name); err != nil || node.GetId() != id {
		t.Errorf("%q is {%v}, %v; want %s", name, node, err, id)
	}
}

func wantRefusal(t *testing.T, v *Mirror, name, want string) {
	t.Helper()
	node, err := v.Resolve(name)
	if err == nil || err.Error() != want || errors.Is(err, ErrUnknownNode) != strings.HasPrefix(want, "unknown") {
		t.Errorf("%.20q is {%v}, %v; want %s", name, node, err, want)
	}
}

func TestAnIDComesBeforeANameAndANameBeforeAPrefix(t *testing.T) {
	for name, id := range map[string]string{"abcd-1": "abcd-1", "db": "abcd-1", "ffff": "abcd-12", "ffff-": "ffff-2", "1234": "1234-5"} {
		wantNode(t, fleet(), name, id)
	}
}

func TestANameThatFitsNoNodeOrSeveralSaysSo(t *testing.T) {
	for name, want := range map[string]string{
		"twin":                    `ambiguous node "twin": give one of the ids eeee-1 (down), ffff-2`,
		"abcd":                    `ambiguous node "abcd": give one of the ids abcd-1, abcd-12`,
		"123":                     `unknown node "123": an id prefix needs at least 4 characters`,
		"":                        `unknown node "": an id prefix needs at least 4 characters`,
		"twi":                     `unknown node "twi"`,
		"DB":                      `unknown node "DB"`,
		strings.Repeat("z", 5000): `unknown node "` + strings.Repeat("z", 100) + `..."`,
	} {
		wantRefusal(t, fleet(), name, want)
	}
}

func TestNamesFollowNodesThatAreUpdatedRenamedOrDeleted(t *testing.T) {
	v := fleet()
	putNode(v, &ebbv1.Node{Id: "abcd-1", Name: "db", Cordoned: true}, false)
	wantNode(t, v, "db", "abcd-1")

	putNode(v, &ebbv1.Node{Id: "abcd-1", Name: "cache"}, false)
	wantNode(t, v, "cache", "abcd-1")
	wantRefusal(t, v, "db", `unknown node "db"`)

	putNode(v, &ebbv1.Node{Id: "eeee-1"}, true)
	wantNode(t, v, "twin", "ffff-2")
	wantRefusal(t, v, "eeee", `unknown node "eeee"`)
}
