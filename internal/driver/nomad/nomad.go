// Package nomad drives a Nomad cluster for the bridge. Nomad's types stay in this package.
package nomad

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Driver is a Nomad cluster.
type Driver struct {
	client  *api.Client
	address string
	// region is empty for that of the agent.
	region string
	// version is that of the oldest server, once a watch has begun.
	version atomic.Pointer[version.Version]
	// limiter paces the driver's own reads. The bridge takes from it before each call that it makes.
	limiter *rate.Limiter
	// nodeMissing is set when a call finds a node gone, and has the watch read the lists again.
	// Another node's event can hide a purge from the watch itself.
	nodeMissing atomic.Bool
	known       knownNodes
	claims      claims
	secret      secret
}

// The bridge asks for these at run time, and would go on without one.
var _ interface {
	driver.Resumer
	driver.Finder
} = (*Driver)(nil)

// FromEnv returns the cluster that Nomad's environment variables describe.
func FromEnv(limiter *rate.Limiter) (*Driver, error) {
	config := api.DefaultConfig()
	// Every namespace is watched, whichever one the operator's shell is set to.
	config.Namespace = ""
	u, err := url.Parse(config.Address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" && u.Scheme != "unix" {
		return nil, errors.New("NOMAD_ADDR must be a URL, such as http://127.0.0.1:4646")
	}
	u.User = nil
	client, err := api.NewClient(config)
	if err != nil {
		return nil, err
	}
	d := &Driver{client: client, address: strings.TrimSuffix(u.String(), "/"), region: config.Region, limiter: limiter}
	d.known.nodes = map[string]*ebbv1.Node{}
	d.version.Store(oldestSupported)
	d.secret.file = os.Getenv(tokenFileVariable)
	d.secret.token.Store(&config.SecretID)
	_, err = d.secret.read()
	return d, err
}

// Address implements cluster.Driver.
func (d *Driver) Address() string { return d.address }

// get reads path into out, and returns the index of what it read and the token of the next page.
func (d *Driver) get(ctx context.Context, path string, out any, q api.QueryOptions) (*api.QueryMeta, error) {
	if err := d.limiter.Wait(ctx); err != nil {
		return nil, fmt.Errorf("wait to read %s: %w", path, err)
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	q.AuthToken = d.secret.get()
	meta, err := d.client.Raw().Query(path, out, q.WithContext(ctx))
	return meta, d.explain("read "+path, err)
}

var errNotFound = errors.New("not found")

// explain names the action and the address, and says whether the call can have had an effect.
func (d *Driver) explain(action string, err error) error {
	if err == nil {
		return nil
	}
	if response, ok := errors.AsType[api.UnexpectedResponseError](err); ok {
		answer := fmt.Sprintf("%d %s", response.StatusCode(), strings.TrimSpace(response.Body()))
		if strings.Contains(answer, "node not found") {
			d.nodeMissing.Store(true)
		}
		switch response.StatusCode() {
		case http.StatusForbidden, http.StatusUnauthorized:
			return fmt.Errorf("%s: Nomad at %s %w it (%s); check %s", action, d.address, driver.ErrRefused, answer, d.secret.source())
		case http.StatusNotFound:
			return fmt.Errorf("%s: %w in Nomad at %s", action, errNotFound, d.address)
		default:
			return fmt.Errorf("%s: Nomad at %s answered %s", action, d.address, answer)
		}
	}
	err = driver.WithoutURL(err)
	if driver.NeverSent(err) {
		return fmt.Errorf("cannot reach Nomad at %s: %w", d.address, driver.Because(err, driver.ErrUnreachable))
	}
	return fmt.Errorf("%s: Nomad at %s: %w", action, d.address, err)
}
