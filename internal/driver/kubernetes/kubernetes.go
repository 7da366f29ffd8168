// Package kubernetes drives a Kubernetes cluster for the bridge. Its types stay in this package.
//
// The capacity check uses k8s.io/component-helpers for taints, node affinity, resources and volumes, and counts topology spread and pod affinity
// itself. The scheduler's own plugins are in k8s.io/kubernetes, which needs dozens of replace directives that every program importing ebb would
// have to repeat. A test in e2e therefore compares each filter with the real scheduler.
package kubernetes

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime"
	appsv1 "k8s.io/client-go/kubernetes/typed/apps/v1"
	authorizationv1 "k8s.io/client-go/kubernetes/typed/authorization/v1"
	batchv1 "k8s.io/client-go/kubernetes/typed/batch/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	policyv1 "k8s.io/client-go/kubernetes/typed/policy/v1"
	storagev1 "k8s.io/client-go/kubernetes/typed/storage/v1"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // for kubeconfigs with the oidc auth provider
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// manager is ebb's name to the API server, in managed fields and in events.
const manager = "ebb"

// Config says how to reach the cluster, and which of its pods ebb is. All may be empty.
type Config struct{ Kubeconfig, Context, PodUID string }

// Driver is a Kubernetes cluster.
type Driver struct {
	*capacityChecker
	conditionWriter
	*eventWriter
	recorder
	client      *client
	permissions permissionChecker
	watched     *watchState
	podUID      string
	// configured is the policy from the last call of Configure.
	configured *ebbv1.Policy
}

// watchState is what outlasts a single watch. Its mutex also guards the contents of the model.
type watchState struct {
	mu sync.Mutex
	// model belongs to the latest watch. storedCounts has each job's count from the mirror, for the next watch to start from.
	model        *model
	storedCounts map[string]uint32
	// protection lists the annotations that protect a pod from eviction, for the next watch.
	protection []string
	// tagKeys lists the tags to report, likewise.
	tagKeys []string
	focus   *driver.Focus
}

// The bridge finds these interfaces by type assertion, so only this check notices a missing method.
var _ interface {
	driver.Resumer
	driver.ConditionWriter
	driver.EventWriter
	driver.Finder
	driver.Focuser
	driver.Excluder
	driver.Configurer
	driver.StatusWriter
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
	var errs [7]error
	api.core, errs[0] = corev1.NewForConfigAndClient(config, httpClient)
	api.apps, errs[1] = appsv1.NewForConfigAndClient(config, httpClient)
	api.batch, errs[2] = batchv1.NewForConfigAndClient(config, httpClient)
	api.policy, errs[3] = policyv1.NewForConfigAndClient(config, httpClient)
	api.storage, errs[4] = storagev1.NewForConfigAndClient(config, httpClient)
	api.access, errs[5] = authorizationv1.NewForConfigAndClient(config, httpClient)
	api.coordination, errs[6] = coordinationv1.NewForConfigAndClient(config, httpClient)
	watched := &watchState{protection: defaultProtection}
	return &Driver{
		capacityChecker: &capacityChecker{client: api, watched: watched}, conditionWriter: conditionWriter{api}, recorder: recorder{api},
		eventWriter: &eventWriter{client: api, forbiddenAt: map[string]time.Time{}},
		client:      api, permissions: permissionChecker{api}, watched: watched, podUID: c.PodUID,
	}, cmp.Or(errs[:]...)
}

func loadConfig(c Config) (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = c.Kubeconfig, nil
	source := cmp.Or(c.Kubeconfig, os.Getenv(clientcmd.RecommendedConfigPathEnvVar), clientcmd.RecommendedHomeFile)
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: c.Context}).ClientConfig()
	switch {
	case clientcmd.IsEmptyConfig(err):
		return nil, fmt.Errorf("the kubeconfig %s is missing or has no current context, and ebb is not running in a pod; see --kubeconfig and --context", source)
	case err != nil:
		return nil, fmt.Errorf("the kubeconfig %s: %w", source, err)
	default:
		config.UserAgent = manager
		return config, nil
	}
}

// Address implements driver.Driver.
func (d *Driver) Address() string { return d.client.address }

// Resume implements driver.Resumer. It restores the jobs' counts, because those of custom controllers are estimated from history.
func (d *Driver) Resume(_ string, stored *state.Mirror) {
	d.watched.mu.Lock()
	defer d.watched.mu.Unlock()
	d.watched.storedCounts = map[string]uint32{}
	for job := range stored.Jobs() {
		d.watched.storedCounts[job.Id] = job.Count
	}
}

// Configure implements driver.Configurer.
func (d *Driver) Configure(policy *ebbv1.Policy) (changed bool) {
	protection := defaultProtection
	if policy.GetProtection() != nil {
		protection = policy.Protection.Annotations
	}
	// Only the bridge's loop writes these fields, and that loop is the caller.
	if policy == d.configured {
		return false
	}
	d.configured = policy
	tagKeys := state.TagKeys(policy, ebbv1.TagKind_TAG_KIND_LABEL, ebbv1.TagKind_TAG_KIND_ANNOTATION, ebbv1.TagKind_TAG_KIND_TAINT)
	if slices.Equal(protection, d.watched.protection) && slices.Equal(tagKeys, d.watched.tagKeys) {
		return false
	}
	d.watched.mu.Lock()
	defer d.watched.mu.Unlock()
	d.watched.protection, d.watched.tagKeys = protection, tagKeys
	return true
}
