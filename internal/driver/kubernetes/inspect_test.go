package kubernetes

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
)

// laggingServer has the pods a and b at version 7 in etcd. Its cache has only a until it has caught up.
func laggingServer(catchesUp bool) roundTripFunc {
	return func(r *http.Request) (*http.Response, error) {
		const a, b = `{"metadata": {"name": "a"}}`, `{"metadata": {"name": "b"}}`
		query, items, next := r.URL.Query(), a, ""
		switch version := query.Get("resourceVersion"); {
		case version == "7" && catchesUp:
			items = a + "," + b
		case version == "7", version == "" && query.Has("fieldSelector") && catchesUp:
			// The cache stays behind, or else etcd has too many pods to answer in time.
			<-r.Context().Done()
			return nil, r.Context().Err()
		case query.Has("continue"):
			items = b
		case version == "":
			next = "more"
		}
		body := fmt.Sprintf(`{"metadata": {"resourceVersion": "7", "continue": %q}, "items": [%s]}`, next, items)
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body))}, nil
	}
}

func TestTheListOfANodesPodsInALargeClusterIsNeverStale(t *testing.T) {
	for _, catchesUp := range []bool{true, false} {
		d, _ := driverFor(t, "", 0, "")
		synctest.Test(t, func(t *testing.T) {
			d.client.credentials.transport.Store(new(http.RoundTripper(laggingServer(catchesUp))))
			if pods, err := d.client.podsOn(t.Context(), "n1", true); err != nil || len(pods) != 2 {
				t.Errorf("with a cache that catches up (%t), got %d pods and %v", catchesUp, len(pods), err)
			}
		})
	}
}
