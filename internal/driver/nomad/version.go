package nomad

import (
	"cmp"
	"context"
	"fmt"

	"github.com/hashicorp/nomad/api"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/ebb/ebb/internal/driver"
)

var (
	oldestSupported = version.MajorMinor(1, 9)
	// numericPageTokens is the first version that pages allocs correctly.
	numericPageTokens = version.MajorMinor(1, 10).WithPatch(2)
)

// checkVersion notes the version of the region's oldest server, and refuses one that ebb does not support.
func (d *Driver) checkVersion(ctx context.Context) error {
	var servers api.ServerMembers
	if _, err := d.get(ctx, "/v1/agent/members", &servers, api.QueryOptions{}); err != nil {
		return err
	}
	var oldest *version.Version
	for _, server := range servers.Members {
		if server.Status != "alive" || server.Tags["region"] != cmp.Or(d.region, servers.ServerRegion) {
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
		return fmt.Errorf("no server of the region is alive in Nomad at %s", d.address)
	case oldest.LessThan(oldestSupported):
		return driver.Because(fmt.Errorf("ebb needs Nomad %s or later, and Nomad at %s has a server of version %s", oldestSupported, d.address, oldest), driver.ErrRefused)
	}
	d.version.Store(oldest)
	return nil
}
