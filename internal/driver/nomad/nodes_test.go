package nomad

import (
	"testing"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestTheLaterOfTheStoredAndTheKnownNodeIsKept(t *testing.T) {
	known := knownNodes{nodes: map[string]*ebbv1.Node{"behind": {Version: "9"}, "ahead": {Version: "11"}}}
	for id, want := range map[string]string{"new": "10", "behind": "10", "ahead": "11"} {
		if known.adopt(&ebbv1.Node{Id: id, Version: "10"}); known.get(id).Version != want {
			t.Errorf("%s is at version %s, want %s", id, known.get(id).Version, want)
		}
	}
}
