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
	core    *corev1.CoreV1Client
	apps    *appsv1.AppsV1Client
	batch   *batchv1.BatchV1Client
	policy  *policyv1.PolicyV1Client
	storage *storagev1.StorageV1Client
	access  *authorizationv1.AuthorizationV1Client
	login   *login
	address string
	podUID  string
	// The bridge takes from limiter once for each call. The driver takes for each further request.
	limiter *rate.Limiter

	mu sync.Mutex
	// model is that of the latest watch, and storedCounts what the mirror had for each job before it.
	model        *model
	storedCounts map[string]uint32
	// bookings outlast a watch. The oldest is first.
	bookings []booking
	// protection is the protecting annotations for the next watch.
	protection []string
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
	d := &Driver{address: strings.TrimSuffix(server.String(), "/"), podUID: c.PodUID, limiter: limiter, login: &login{source: c, host: config.Host}}
	d.login.plugin.checkURL, d.protection = d.address+"/version", defaultProtection
	if err := d.login.use(config); err != nil {
		return nil, fmt.Errorf("the kubeconfig's credentials: %w", err)
	}
	client := &http.Client{Transport: d.login}
	var errs [6]error
	d.core, errs[0] = corev1.NewForConfigAndClient(config, client)
	d.apps, errs[1] = appsv1.NewForConfigAndClient(config, client)
	d.batch, errs[2] = batchv1.NewForConfigAndClient(config, client)
	d.policy, errs[3] = policyv1.NewForConfigAndClient(config, client)
	d.storage, errs[4] = storagev1.NewForConfigAndClient(config, client)
	d.access, errs[5] = authorizationv1.NewForConfigAndClient(config, client)
	return d, cmp.Or(errs[:]...)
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
func (d *Driver) Address() string { return d.address }

// Resume implements cluster.Resumer. Some jobs' counts are known only from what has been seen.
func (d *Driver) Resume(_ string, stored *state.Mirror) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.storedCounts = map[string]uint32{}
	for job := range stored.Jobs() {
		d.storedCounts[job.Id] = job.Count
	}
}

// explain names the action and the address, and says whether the call can have had an effect.
func (d *Driver) explain(action string, err error) error {
	if err == nil {
		return nil
	}
	err = driver.WithoutURL(err)
	switch {
	case driver.NeverSent(err):
		return fmt.Errorf("cannot reach Kubernetes at %s: %w", d.address, driver.Because(err, driver.ErrUnreachable))
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("%s: Kubernetes at %s %w the credentials", action, d.address, driver.ErrRefused)
	case apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) || apierrors.IsInvalid(err):
		return fmt.Errorf("%s: Kubernetes %w it: %w", action, driver.ErrRefused, err)
	case apierrors.IsTooManyRequests(err):
		return driver.Because(fmt.Errorf("%s: Kubernetes at %s is busy: %w", action, d.address, err), driver.ErrUnreachable, later(err))
	default:
		return fmt.Errorf("%s: Kubernetes at %s: %w", action, d.address, err)
	}
}
