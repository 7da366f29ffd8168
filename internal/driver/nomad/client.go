package nomad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/ebb/ebb/internal/driver"
)

// client is a rate-limited client of Nomad's HTTP API. Its errors say whether a call may have taken effect.
type client struct {
	api     *api.Client
	address string
	secret  secret
	// region is empty for the agent's own region.
	region string
	// version is the version of the oldest server, once a watch has begun.
	version atomic.Pointer[version.Version]
	// limiter paces the driver's own reads. The bridge takes from it before each call that it makes.
	limiter *rate.Limiter
	// nodeMissing is set when a call finds that a node is gone, and makes the watch read the lists again.
	// The watch can miss a node's purge when an event for another node follows it.
	nodeMissing atomic.Bool
}

var (
	oldestSupported = version.MajorMinor(1, 9)
	// numericPageTokens is the first version that pages allocs correctly.
	numericPageTokens = version.MajorMinor(1, 10).WithPatch(2)
)

// checkVersion notes the version of the region's oldest server, and refuses one that ebb does not support.
func (c *client) checkVersion(ctx context.Context) error {
	var servers api.ServerMembers
	if err := c.read(ctx, "/v1/agent/members", &servers); err != nil {
		return err
	}
	var oldest *version.Version
	for _, server := range servers.Members {
		if server.Status != "alive" || server.Tags["region"] != cmp.Or(c.region, servers.ServerRegion) {
			continue
		}
		v, err := version.ParseGeneric(server.Tags["build"])
		if err != nil {
			return fmt.Errorf("read the version of the Nomad server %s: %w", server.Name, err)
		}
		if oldest == nil || v.LessThan(oldest) {
			oldest = v
		}
	}
	switch {
	case oldest == nil:
		return fmt.Errorf("no server of the region is alive in Nomad at %s", c.address)
	case oldest.LessThan(oldestSupported):
		return driver.Because(fmt.Errorf("ebb needs Nomad %s or later, and Nomad at %s has a server of version %s", oldestSupported, c.address, oldest), driver.ErrRefused)
	}
	c.version.Store(oldest)
	return nil
}

// get reads path into out, and returns the index of what it read and the token of the next page.
func (c *client) get(ctx context.Context, path string, out any, q api.QueryOptions) (*api.QueryMeta, error) {
	if err := c.limiter.Wait(ctx); err != nil {
		return nil, fmt.Errorf("wait to read %s: %w", path, err)
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	q.AuthToken = c.secret.get()
	meta, err := c.api.Raw().Query(path, out, q.WithContext(ctx))
	return meta, c.explain("read "+path, err)
}

// read is get for a path that needs no options.
func (c *client) read(ctx context.Context, path string, out any) error {
	_, err := c.get(ctx, path, out, api.QueryOptions{})
	return err
}

var errNotFound = errors.New("not found")

func ignoreNotFound(err error) error {
	if errors.Is(err, errNotFound) {
		return nil
	}
	return err
}

// explain names the action and the address, and says whether the call can have had an effect.
func (c *client) explain(action string, err error) error {
	if err == nil {
		return nil
	}
	if response, ok := errors.AsType[api.UnexpectedResponseError](err); ok {
		answer := fmt.Sprintf("%d %s", response.StatusCode(), strings.TrimSpace(response.Body()))
		if strings.Contains(answer, "node not found") {
			c.nodeMissing.Store(true)
		}
		switch response.StatusCode() {
		case http.StatusForbidden, http.StatusUnauthorized:
			return fmt.Errorf("%s: Nomad at %s %w it (%s); check %s", action, c.address, driver.ErrRefused, answer, c.secret.source())
		case http.StatusNotFound:
			return fmt.Errorf("%s: %w in Nomad at %s", action, errNotFound, c.address)
		default:
			return fmt.Errorf("%s: Nomad at %s answered %s", action, c.address, answer)
		}
	}
	err = driver.WithoutURL(err)
	if driver.NeverSent(err) {
		return fmt.Errorf("cannot reach Nomad at %s: %w", c.address, driver.Because(err, driver.ErrUnreachable))
	}
	return fmt.Errorf("%s: Nomad at %s: %w", action, c.address, err)
}

// noEffect marks an error as coming from a call that cannot have changed the cluster.
func noEffect(err error) error {
	if err == nil {
		return nil
	}
	return driver.Because(err, driver.ErrUnreachable)
}

func (c *client) writeOptions(ctx context.Context) *api.WriteOptions {
	return (&api.WriteOptions{AuthToken: c.secret.get()}).WithContext(ctx)
}

// node reads a node. If after is not 0, it first waits up to two seconds for the node's index to exceed it.
func (c *client) node(ctx context.Context, id string, after uint64) (*node, error) {
	n := &node{}
	_, err := c.get(ctx, "/v1/node/"+url.PathEscape(id), n, api.QueryOptions{WaitIndex: after, WaitTime: 2 * time.Second})
	return n, err
}

// readAlloc returns an alloc, and its group from the alloc's own version of the job.
func (c *client) readAlloc(ctx context.Context, id string) (*api.Allocation, *api.TaskGroup, error) {
	a := &api.Allocation{Job: &api.Job{}}
	if err := c.read(ctx, "/v1/allocation/"+url.PathEscape(id), a); err != nil {
		return nil, nil, err
	}
	if a.Job == nil || a.GetTaskGroup() == nil {
		return a, &api.TaskGroup{}, nil
	}
	return a, a.GetTaskGroup(), nil
}

func (c *client) writeOptionsFor(ctx context.Context, s spec) *api.WriteOptions {
	options := c.writeOptions(ctx)
	options.Namespace = *s.job.Namespace
	return options
}

func (c *client) readSpec(ctx context.Context, groupID string) (spec, error) {
	key, name := parseGroupID(groupID)
	s := spec{job: &api.Job{}}
	if _, err := c.get(ctx, "/v1/job/"+url.PathEscape(key.id), s.job, api.QueryOptions{Namespace: key.namespace}); err != nil {
		return s, err
	}
	if s.group = s.job.LookupTaskGroup(name); s.group == nil {
		return s, fmt.Errorf("the group %s is %w in its job", name, errNotFound)
	}
	return s, nil
}
