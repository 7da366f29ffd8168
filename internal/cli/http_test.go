package cli

import "testing"

func TestThePageIsNotServedBeyondLoopbackUnlessAskedFor(t *testing.T) {
	for address, served := range map[string]bool{
		"127.0.0.1:80": true, "localhost:80": true, "[::1]:80": true, ":80": false, "0.0.0.0:80": false, "192.0.2.1:80": false, "": false,
	} {
		if hosts := pageHosts(address, nil); len(hosts) > 0 != served {
			t.Errorf("on %q it is served to %v", address, hosts)
		}
	}
}
