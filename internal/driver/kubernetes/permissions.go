package kubernetes

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// permission is a set of verbs on one resource. It applies to every namespace unless namespace is set.
type permission struct {
	group, resource, namespace string
	verbs                      []string
}

var listAndWatch = []string{"list", "watch"}

// The mirror would be incomplete without all of readPermissions, and some calls would be refused without all of
// actionPermissions. Neither includes patching pods, because only surge needs that.
var (
	readPermissions = []permission{
		{resource: "nodes", verbs: listAndWatch},
		{resource: "pods", verbs: listAndWatch},
		{resource: "persistentvolumeclaims", verbs: listAndWatch},
		{group: "apps", resource: "deployments", verbs: listAndWatch},
		{group: "apps", resource: "replicasets", verbs: listAndWatch},
		{group: "apps", resource: "statefulsets", verbs: listAndWatch},
		{group: "batch", resource: "jobs", verbs: listAndWatch},
		{group: "policy", resource: "poddisruptionbudgets", verbs: listAndWatch},
		{group: "storage.k8s.io", resource: "volumeattachments", verbs: listAndWatch},
	}
	actionPermissions = []permission{
		{resource: "nodes", verbs: []string{"get", "patch"}},
		{resource: "nodes/status", verbs: []string{"patch"}},
		{resource: "pods", verbs: []string{"get", "delete"}},
		{resource: "pods/eviction", verbs: []string{"create"}},
		{resource: "events", namespace: metav1.NamespaceDefault, verbs: []string{"create"}},
		{resource: "persistentvolumes", verbs: []string{"get"}},
	}
)

// grants records the optional permissions, which only the capacity check needs. It skips a part of the check for each that is missing.
type grants struct{ dryRun, quotas, namespaces, volumes, csiNodes bool }

// permissionChecker asks the API server what ebb may do, with SelfSubjectAccessReviews.
type permissionChecker struct{ client *client }

// granted checks the optional permissions, and describes what the capacity check will skip without the missing ones.
func (pc *permissionChecker) granted(ctx context.Context) (g grants, unchecked string, err error) {
	optional := []struct {
		permission
		has    *bool
		checks string
	}{
		{permission{resource: "pods", verbs: []string{"create"}}, &g.dryRun, "admission"},
		{permission{resource: "resourcequotas", verbs: listAndWatch}, &g.quotas, "quotas"},
		{permission{resource: "namespaces", verbs: listAndWatch}, &g.namespaces, "affinity to pods in labelled namespaces"},
		{permission{resource: "persistentvolumes", verbs: listAndWatch}, &g.volumes, "volume drivers"},
		{permission{group: "storage.k8s.io", resource: "csinodes", verbs: listAndWatch}, &g.csiNodes, "the nodes' limits on volumes"},
	}
	var permissions []permission
	for _, o := range optional {
		permissions = append(permissions, o.permission)
	}
	denied, err := pc.review(ctx, permissions)
	if err != nil {
		return g, "", err
	}
	var checks []string
	for i, o := range optional {
		if *o.has = denied[i] == ""; !*o.has {
			checks = append(checks, o.checks)
		}
	}
	if len(checks) > 0 {
		unchecked = "ebb does not know whether these would refuse a replacement: " + strings.Join(checks, ", ") + ". " + pc.describeMissing(denied)
	}
	return g, unchecked, nil
}

// missingPermissions says which of the permissions the API server does not grant, or is empty.
func (pc *permissionChecker) missingPermissions(ctx context.Context, permissions []permission) (string, error) {
	denied, err := pc.review(ctx, permissions)
	return pc.describeMissing(denied), err
}

// review describes the denied verbs of each permission. An entry is empty if all of its verbs are allowed.
func (pc *permissionChecker) review(ctx context.Context, permissions []permission) ([]string, error) {
	denied := make([]string, len(permissions))
	group, ctx := errgroup.WithContext(ctx)
	for i, p := range permissions {
		group.Go(func() error {
			return retryWhileBusy(ctx, func() (err error) {
				denied[i], err = pc.describeDenied(ctx, p)
				return err
			})
		})
	}
	err := group.Wait()
	return denied, pc.client.explain("check ebb's permissions", err)
}

func (pc *permissionChecker) describeMissing(denied []string) string {
	missing := slices.DeleteFunc(denied, func(text string) bool { return text == "" })
	if len(missing) == 0 {
		return ""
	}
	return fmt.Sprintf("Kubernetes at %s does not permit ebb to %s", pc.client.address, strings.Join(missing, "; "))
}

func (pc *permissionChecker) describeDenied(ctx context.Context, p permission) (string, error) {
	var denied []string
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	resource, subresource, _ := strings.Cut(p.resource, "/")
	for _, verb := range p.verbs {
		pc.client.limiter.Reserve()
		review, err := pc.client.access.SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
			Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
				Group: p.group, Resource: resource, Subresource: subresource, Namespace: p.namespace, Verb: verb,
			}},
		}, metav1.CreateOptions{})
		if err != nil {
			return "", err
		}
		if !review.Status.Allowed {
			denied = append(denied, verb)
		}
	}
	if len(denied) == 0 {
		return "", nil
	}
	return strings.Join(denied, " and ") + " " + strings.TrimSuffix(p.resource+"."+p.group, "."), nil
}
