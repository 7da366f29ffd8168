package nomad

import (
	"context"
	"errors"
	"fmt"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/driver"
)

// The record of a deployed ebb is one item of a variable in the default namespace.
const (
	variablePath = "ebb/deployed"
	variableURL  = "/v1/var/" + variablePath
	variableItem = "record"
)

// recorder implements driver.Recorder.
type recorder struct{ client *client }

var _ driver.Recorder = (*Driver)(nil)

func (r recorder) ReadRecord(ctx context.Context) (string, error) {
	var variable api.Variable
	_, err := r.client.get(ctx, variableURL, &variable, api.QueryOptions{Namespace: api.DefaultNamespace})
	return variable.Items[variableItem], needsCapability("read", ignoreNotFound(err))
}

func (r recorder) WriteRecord(ctx context.Context, text string) error {
	variable := &api.Variable{Namespace: api.DefaultNamespace, Path: variablePath, Items: api.VariableItems{variableItem: text}}
	_, err := r.client.api.Raw().Write(variableURL, variable, nil, r.options(ctx))
	return needsCapability("write", r.client.explain("write "+variableURL, err))
}

func (r recorder) RemoveRecord(ctx context.Context) error {
	_, err := r.client.api.Variables().Delete(variablePath, r.options(ctx))
	return needsCapability("destroy", ignoreNotFound(r.client.explain("delete "+variableURL, err)))
}

func (r recorder) options(ctx context.Context) *api.WriteOptions {
	options := r.client.writeOptions(ctx)
	options.Namespace = api.DefaultNamespace
	return options
}

func needsCapability(capability string, err error) error {
	if errors.Is(err, driver.ErrRefused) {
		return driver.Because(fmt.Errorf("the Nomad token may not %s the variable %s in the namespace %s", capability, variablePath, api.DefaultNamespace), err)
	}
	return err
}
