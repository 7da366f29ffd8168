package kubernetes

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/time/rate"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// driverFor returns a driver whose server has the pod with this UID, and gives each eviction this answer.
func driverFor(t *testing.T, uid string, code int, status string) (d *Driver, evictions *atomic.Int32) {
	t.Helper()
	evictions = new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.Method == http.MethodGet {
			_, _ = fmt.Fprintf(w, `{"kind":"Pod","apiVersion":"v1","metadata":{"uid":%q}}`, uid)
			return
		}
		evictions.Add(1)
		w.Header().Set("Retry-After", "10")
		w.WriteHeader(code)
		_, _ = fmt.Fprintf(w, `{"kind":"Status","apiVersion":"v1","status":"Failure","code":%d,%s}`, code, status)
	}))
	t.Cleanup(server.Close)
	path := filepath.Join(t.TempDir(), "config")
	config := `{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: "` + server.URL + `"}}]}`
	if err := os.WriteFile(path, []byte("---\n"+config), 0o600); err != nil {
		t.Fatal(err)
	}
	d, err := New(Config{Kubeconfig: path}, rate.NewLimiter(rate.Inf, 1))
	if err != nil {
		t.Fatal(err)
	}
	return d, evictions
}

var stopWeb = driver.Stop{Alloc: &ebbv1.Alloc{Id: "u1", Name: "default/web", State: ebbv1.AllocState_ALLOC_STATE_HEALTHY, BudgetIds: []string{"b"}}}

func TestEachAnswerToAnEvictionIsToldApartAndNoneIsRetriedWithinTheCall(t *testing.T) {
	for _, c := range []struct {
		code          int
		status, says  string
		held, refused bool
	}{
		{429, `"reason":"TooManyRequests","details":{"causes":[{"reason":"DisruptionBudget","message":"needs 2"}]}`, "its budget allows no disruption (needs 2)", true, false},
		{429, `"reason":"TooManyRequests","message":"migrating"`, "told to try again later: migrating", false, false},
		{404, `"reason":"NotFound"`, "gone already", false, false},
		{409, `"reason":"Conflict","message":"Precondition failed: UID in precondition"`, "another pod has taken its name", false, false},
		{403, `"reason":"Forbidden","message":"not you"`, "Kubernetes refused it: not you", false, true},
		{403, `"reason":"Forbidden","details":{"causes":[{"reason":"NamespaceTerminating"}]}`, "its namespace is being deleted", true, false},
		{500, `"message":"This pod has more than one PodDisruptionBudget"`, "several PodDisruptionBudgets", true, true},
		{500, `"message":"etcd is away"`, "etcd is away", false, false},
	} {
		d, evictions := driverFor(t, "u1", c.code, c.status)
		err := d.Stop(t.Context(), stopWeb)
		if err == nil || !strings.Contains(err.Error(), c.says) || evictions.Load() != 1 ||
			errors.Is(err, driver.ErrHeld) != c.held || errors.Is(err, driver.ErrRefused) != c.refused {
			t.Errorf("%+v: got %v after %d evictions", c, err, evictions.Load())
		}
	}
}

func TestANewPodWithTheSameNameIsNotEvicted(t *testing.T) {
	d, evictions := driverFor(t, "u2", http.StatusConflict, `"reason":"Conflict"`)
	if err := d.Stop(t.Context(), stopWeb); !errors.Is(err, errReplaced) || evictions.Load() != 0 {
		t.Errorf("got %v after %d evictions", err, evictions.Load())
	}
}
