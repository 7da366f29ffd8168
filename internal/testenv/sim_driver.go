package testenv

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// simDriver is a driver.Driver for the SharedSim at this URL.
type simDriver string

// errNoSurge is returned by the calls for capacity checks and surges, which a SharedSim does not support.
var errNoSurge = errors.New("a shared simulator does not plan or surge")

func (simDriver) CheckCapacity(context.Context, driver.Placement) error { return errNoSurge }

func (simDriver) AddCopies(context.Context, *ebbv1.Surge, bool) (driver.Added, error) {
	return driver.Added{}, errNoSurge
}

func (simDriver) UndoSurge(context.Context, *ebbv1.Surge) error { return errNoSurge }

// simCall has the arguments of any call.
type simCall struct {
	Node     *ebbv1.Node
	DrainID  string
	Cordoned bool
	Stop     driver.Stop
	Drain    *ebbv1.Drain
}

func (d simDriver) post(ctx context.Context, name string, call simCall, read func(*json.Decoder) error) error {
	body, err := json.Marshal(call)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, string(d)+"/"+name, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		cause, _ := io.ReadAll(response.Body)
		return fmt.Errorf("%s: %s", name, bytes.TrimSpace(cause))
	}
	return read(json.NewDecoder(response.Body))
}

func (d simDriver) call(ctx context.Context, name string, call simCall) (found driver.Inspection, err error) {
	err = d.post(ctx, name, call, func(reply *json.Decoder) error { return reply.Decode(&found) })
	return found, err
}

func (d simDriver) Address() string { return string(d) }

func (d simDriver) Watch(ctx context.Context, report func(driver.Report)) error {
	return d.post(ctx, "watch", simCall{}, func(reports *json.Decoder) error {
		for {
			var r driver.Report
			if err := reports.Decode(&r); err != nil {
				return fmt.Errorf("watch the simulator: %w", err)
			}
			report(r)
		}
	})
}

func (d simDriver) Inspect(ctx context.Context, node *ebbv1.Node) (driver.Inspection, error) {
	return d.call(ctx, "inspect", simCall{Node: node})
}

func (d simDriver) SetCordon(ctx context.Context, node *ebbv1.Node, drainID string, cordoned bool) error {
	_, err := d.call(ctx, "cordon", simCall{Node: node, DrainID: drainID, Cordoned: cordoned})
	return err
}

func (d simDriver) Stop(ctx context.Context, stop driver.Stop) error {
	_, err := d.call(ctx, "stop", simCall{Stop: stop})
	return err
}

func (d simDriver) Mark(ctx context.Context, drain *ebbv1.Drain) error {
	_, err := d.call(ctx, "mark", simCall{Drain: drain})
	return err
}
