package page

import (
	"encoding/json"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/ebb/ebb/internal/core/coordinator/status"
)

// listingBytes is the most bytes that each of an overview's three listings may use in one message.
const listingBytes = 300 << 10

// snapshot is the JSON that the page's script reads. It is not a public API.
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

// Encode returns an overview as one line of JSON.
func Encode(o status.Overview, now time.Time) ([]byte, error) {
	return json.Marshal(snapshot{
		Now: now, Cluster: o.Cluster, Warnings: o.Warnings, Zones: o.Zones,
		Started: fit(o.Started), Queue: fit(o.Queue), Ended: fit(o.Ended),
	})
}

// fit encodes the drains that fit in listingBytes. Those that are left out still count in the total.
func fit(l status.Listing) listing {
	fitted, space := listing{Drains: []json.RawMessage{}, Total: l.Total}, listingBytes
	for _, d := range l.Drains {
		data, err := protojson.Marshal(d)
		if err == nil {
			// encoding/json escapes more characters than protojson, so this gives the final size.
			data, err = json.Marshal(json.RawMessage(data))
		}
		if err == nil && len(data) <= space {
			fitted.Drains, space = append(fitted.Drains, data), space-len(data)
		}
	}
	return fitted
}
