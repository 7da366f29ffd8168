package page

import (
	"net/url"

	"github.com/nats-io/nats.go"

	"github.com/ebb/ebb/internal/core/coordinator/status"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
)

const (
	// viewHeader has a view as the query of a URL. The body has only the text to find, which is all that an older coordinator reads.
	viewHeader = "Ebb-View"
	// maxParameter is above the length of any name, id or key of a row.
	maxParameter = 600
)

// view is a status.View in the form in which it is sent to the coordinator. Unlike a status.View, it can be the key of a map.
type view struct{ find, rest string }

// viewFrom reads the parameters of a browser's request.
func viewFrom(given url.Values) view {
	rest := url.Values{}
	for name, limit := range map[string]int{"node": 1, "drain": 1, "request": 1, "keep": status.MaxKept} {
		for _, value := range given[name][:min(len(given[name]), limit)] {
			rest.Add(name, words.Clip(value, maxParameter))
		}
	}
	return view{words.Clip(given.Get("find"), maxParameter), rest.Encode()}
}

func (v view) message() *nats.Msg {
	return &nats.Msg{Subject: wire.Overview, Data: []byte(v.find), Header: nats.Header{viewHeader: {v.rest}}}
}

// ViewOf returns the view that a query on wire.Overview asks for.
func ViewOf(msg *nats.Msg) status.View {
	rest, _ := url.ParseQuery(msg.Header.Get(viewHeader))
	return status.View{Find: string(msg.Data), Node: rest.Get("node"), Drain: rest.Get("drain"), Request: rest.Get("request"), Keep: rest["keep"]}
}
