package nomad

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
)

const (
	// firstHeartbeatTimeout is how long a new stream may take to send its first heartbeat.
	firstHeartbeatTimeout = 5 * time.Second
	// frameBuffer holds the events that come while the lists are being read.
	frameBuffer = 8192
)

// frame is the events of one Raft write. A heartbeat has none.
type frame struct {
	Index  uint64
	Events []event
}

// event goes by topic and payload: its type names the Raft write, not the object.
type event struct {
	Type    string
	Payload struct {
		Node       *node
		Allocation *alloc
		Job        *job
		Deployment *deployment
		Deleted    bool
	}
}

// purgesJob reports whether a job's event, at this index, deletes the job. Nomad 1.9 does not set Deleted.
// It sends the job as it was before the purge, whereas a job that is only stopped has the event's index.
func (e event) purgesJob(index uint64) bool {
	return e.Payload.Deleted || strings.HasSuffix(e.Type, "Deregistered") && e.Payload.Job.ModifyIndex < index
}

// stream is Nomad's event stream. It is read here and not by Nomad's client, which
// hides the heartbeat: the only sign that a stream was not denied.
type stream struct {
	body    io.ReadCloser
	decoder *json.Decoder
}

// openStream returns once Nomad has accepted the subscription. It starts with old events,
// which the lists that are read afterwards supersede. It ends with ctx.
func (d *Driver) openStream(ctx context.Context) (*stream, error) {
	ctx, cancel := context.WithCancel(ctx)
	timeout := time.AfterFunc(firstHeartbeatTimeout, cancel)
	defer timeout.Stop()
	q := &api.QueryOptions{Namespace: api.AllNamespacesNamespace, AuthToken: d.client.secret.get(), Headers: map[string]string{"Accept-Encoding": "identity"}}
	body, err := d.client.api.Raw().Response("/v1/event/stream?topic=Node&topic=Job&topic=Allocation&topic=Deployment", q.WithContext(ctx))
	if err != nil {
		return nil, d.client.explain("open the event stream", err)
	}
	s := &stream{body: body, decoder: json.NewDecoder(body)}
	if err := s.decoder.Decode(&frame{}); err != nil {
		_ = body.Close()
		return nil, fmt.Errorf("the event stream of Nomad at %s sends nothing, as it does when the token is denied", d.client.address)
	}
	return s, nil
}

// read sends frames until the stream ends.
func (s *stream) read(ctx context.Context, frames chan<- frame) error {
	defer func() { _ = s.body.Close() }()
	for {
		var f frame
		if err := s.decoder.Decode(&f); err != nil {
			if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
				return errors.New("the server closed it")
			}
			return err
		}
		select {
		case frames <- f:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
