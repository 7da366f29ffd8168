// Package kubernetes drives a Kubernetes cluster for the bridge. Its types stay in this package.
package kubernetes

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	appsv1 "k8s.io/client-go/kubernetes/typed/apps/v1"
	authorizationv1 "k8s.io/client-go/kubernetes/typed/authorization/v1"
	batchv1 "k8s.io/client-go/kubernetes/typed/batch/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	policyv1 "k8s.io/client-go/kubernetes/typed/policy/v1"
	storagev1 "k8s.io/client-go/kubernetes/typed/storage/v1"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
)

// manager is ebb's name to the API server, in managed fields and in events.
const manager = "ebb"

// Config says how to reach the cluster, and which of its pods ebb is. All may be empty.
type Config struct{ Kubeconfig, Context, PodUID string }

// Driver is a Kubernetes cluster.
type Driver struct {
	*capacityChecker
	notifier
	client      *client
	permissions permissionChecker
	watched     *watchState
	podUID      string
}

// watchState is what outlasts a single watch. Its mutex also guards the contents of the model.
type watchState struct {
	mu sync.Mutex
	// model belongs to the latest watch. storedCounts has each job's count from the mirror, for the next watch to start from.
	model        *model
	storedCounts map[string]uint32
	// protection lists the annotations that protect a pod from eviction, for the next watch.
	protection []string
}

// client is a client of the API server. Its errors say whether a call may have taken effect.
type client struct {
	core        *corev1.CoreV1Client
	apps        *appsv1.AppsV1Client
	batch       *batchv1.BatchV1Client
	policy      *policyv1.PolicyV1Client
	storage     *storagev1.StorageV1Client
	access      *authorizationv1.AuthorizationV1Client
	credentials *credentials
	address     string
	// The bridge takes from limiter once for each call. The driver takes from it for each further request.
	limiter *rate.Limiter
}

// The bridge asks for these at run time, and would go on without one.
var _ interface {
	driver.Resumer
	driver.Notifier
	driver.Finder
	driver.Excluder
	driver.Configurer
} = (*Driver)(nil)

// New reads the configuration, and calls nothing.
func New(c Config, limiter *rate.Limiter) (*Driver, error) {
	config, err := loadConfig(c)
	if err != nil {
		return nil, err
	}
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig's server: %w", err)
	}
	server.User = nil
	api := &client{address: strings.TrimSuffix(server.String(), "/"), limiter: limiter, credentials: &credentials{source: c, host: config.Host}}
	api.credentials.plugin.checkURL = api.address + "/version"
	if err := api.credentials.use(config); err != nil {
		return nil, fmt.Errorf("the kubeconfig's credentials: %w", err)
	}
	httpClient := &http.Client{Transport: api.credentials}
	var errs [6]error
	api.core, errs[0] = corev1.NewForConfigAndClient(config, httpClient)
	api.apps, errs[1] = appsv1.NewForConfigAndClient(config, httpClient)
	api.batch, errs[2] = batchv1.NewForConfigAndClient(config, httpClient)
	api.policy, errs[3] = policyv1.NewForConfigAndClient(config, httpClient)
	api.storage, errs[4] = storagev1.NewForConfigAndClient(config, httpClient)
	api.access, errs[5] = authorizationv1.NewForConfigAndClient(config, httpClient)
	watched := &watchState{protection: defaultProtection}
	return &Driver{
		capacityChecker: &capacityChecker{client: api, watched: watched}, notifier: notifier{api},
		client: api, permissions: permissionChecker{api}, watched: watched, podUID: c.PodUID,
	}, cmp.Or(errs[:]...)
}

func loadConfig(c Config) (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = c.Kubeconfig, nil
	source := cmp.Or(c.Kubeconfig, os.Getenv(clientcmd.RecommendedConfigPathEnvVar), clientcmd.RecommendedHomeFile)
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: c.Context}).ClientConfig()
	switch {
	case clientcmd.IsEmptyConfig(err):
		return nil, fmt.Errorf("the kubeconfig %s is missing or has no current context, and this is no pod; see --kubeconfig and --context", source)
	case err != nil:
		return nil, fmt.Errorf("the kubeconfig %s: %w", source, err)
	default:
		config.UserAgent = manager
		return config, nil
	}
}

// Address implements cluster.Driver.
func (d *Driver) Address() string { return d.client.address }

// Resume implements cluster.Resumer. Some jobs' counts are known only from what has been seen.
func (d *Driver) Resume(_ string, stored *state.Mirror) {
	d.watched.mu.Lock()
	defer d.watched.mu.Unlock()
	d.watched.storedCounts = map[string]uint32{}
	for job := range stored.Jobs() {
		d.watched.storedCounts[job.Id] = job.Count
	}
}

// explain names the action and the address, and says whether the call can have had an effect.
func (c *client) explain(action string, err error) error {
	if err == nil {
		return nil
	}
	err = driver.WithoutURL(err)
	switch {
	case driver.NeverSent(err):
		return fmt.Errorf("cannot reach Kubernetes at %s: %w", c.address, driver.Because(err, driver.ErrUnreachable))
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("%s: Kubernetes at %s %w the credentials", action, c.address, driver.ErrRefused)
	case apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) || apierrors.IsInvalid(err):
		return fmt.Errorf("%s: Kubernetes %w it: %w", action, driver.ErrRefused, err)
	case apierrors.IsTooManyRequests(err):
		return driver.Because(fmt.Errorf("%s: Kubernetes at %s is busy: %w", action, c.address, err), driver.ErrUnreachable, laterError(err))
	default:
		return fmt.Errorf("%s: Kubernetes at %s: %w", action, c.address, err)
	}
}
