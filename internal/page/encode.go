package page

import (
	"encoding/json"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/ebb/ebb/internal/core/coordinator/status"
)

// listingBytes is how much each of an overview's three listings may take of a message.
const listingBytes = 300 << 10

// snapshot is an overview as the page's script reads it. It is no promise to anyone else.
type snapshot struct {
	Now      time.Time                           `json:"now"`
	Cluster  string                              `json:"cluster"`
	Warnings []string                            `json:"warnings"`
	Zones    map[string]map[status.NodeState]int `json:"zones"`
	Started  listing                             `json:"started"`
	Queue    listing                             `json:"queue"`
	Ended    listing                             `json:"ended"`
}

type listing struct {
	Drains []json.RawMessage `json:"drains"`
	Total  int               `json:"total"`
}

// Encode is an overview on one line.
func Encode(o status.Overview, now time.Time) ([]byte, error) {
	return json.Marshal(snapshot{
		Now: now, Cluster: o.Cluster, Warnings: o.Warnings, Zones: o.Zones,
		Started: fit(o.Started), Queue: fit(o.Queue), Ended: fit(o.Ended),
	})
}

// fit leaves out the drains that there is no room for. They still count in the total.
func fit(l status.Listing) listing {
	fitted, room := listing{Drains: []json.RawMessage{}, Total: l.Total}, listingBytes
	for _, d := range l.Drains {
		data, err := protojson.Marshal(d)
		if err == nil {
			// This escapes more, and so shows the size that it will have.
			data, err = json.Marshal(json.RawMessage(data))
		}
		if err == nil && len(data) <= room {
			fitted.Drains, room = append(fitted.Drains, data), room-len(data)
		}
	}
	return fitted
}
