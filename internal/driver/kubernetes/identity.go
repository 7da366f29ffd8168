package kubernetes

import (
	"context"
	"net/http"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typed "k8s.io/client-go/kubernetes/typed/authentication/v1"
	"k8s.io/client-go/rest"

	"github.com/ebb/ebb/internal/driver"
)

// nodeNameExtra is where the API server names the node of the pod that a token is bound to.
const nodeNameExtra = "authentication.kubernetes.io/node-name"

var _ driver.Identifier = (*Driver)(nil)

// Verifier implements driver.Identifier with a TokenReview, which also fails once the token's pod is gone.
func (d *Driver) Verifier(account driver.Workload) (driver.TokenVerifier, error) {
	config := &rest.Config{Host: d.client.address, QPS: -1, UserAgent: manager, WarningHandler: rest.NoWarnings{}}
	api, err := typed.NewForConfigAndClient(config, &http.Client{Transport: d.client.credentials})
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, token string) (string, error) {
		spec := authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{driver.TokenAudience}}
		review, err := api.TokenReviews().Create(ctx, &authenticationv1.TokenReview{Spec: spec}, metav1.CreateOptions{})
		if err != nil {
			return "", d.client.explain("review a token", err)
		}
		return provenNode(review.Status, account)
	}, nil
}

func provenNode(review authenticationv1.TokenReviewStatus, account driver.Workload) (string, error) {
	switch nodes := review.User.Extra[nodeNameExtra]; {
	case !review.Authenticated:
		return "", driver.BadToken("Kubernetes does not accept it: %s", review.Error)
	case !slices.Contains(review.Audiences, driver.TokenAudience):
		return "", driver.BadToken("it does not have the audience %s", driver.TokenAudience)
	case review.User.Username != "system:serviceaccount:"+account.Namespace+":"+account.Name:
		return "", driver.BadToken("it belongs to %s, and not to the service account %s", review.User.Username, account)
	case len(nodes) != 1:
		return "", driver.BadToken("it is not bound to a pod that is on a node")
	default:
		return nodes[0], nil
	}
}
