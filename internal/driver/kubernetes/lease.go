package kubernetes

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycoordinationv1 "k8s.io/client-go/applyconfigurations/coordination/v1"

	"github.com/ebb/ebb/internal/driver"
)

// The record of a deployed ebb is an annotation on a Lease. The Lease is in the default namespace, because ebb's own namespace may have any name.
const (
	leaseName        = "ebb-deployed"
	recordAnnotation = "ebb.record"
)

// recorder implements driver.Recorder.
type recorder struct{ client *client }

var _ driver.Recorder = (*Driver)(nil)

func (r recorder) ReadRecord(ctx context.Context) (string, error) {
	lease, err := r.client.coordination.Leases(metav1.NamespaceDefault).Get(ctx, leaseName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "", nil
	} else if err != nil {
		return "", r.explain("get", err)
	}
	return lease.Annotations[recordAnnotation], nil
}

// WriteRecord uses server-side apply, since RBAC can then limit even the creation to one name.
func (r recorder) WriteRecord(ctx context.Context, text string) error {
	lease := applycoordinationv1.Lease(leaseName, metav1.NamespaceDefault).WithAnnotations(map[string]string{recordAnnotation: text})
	_, err := r.client.coordination.Leases(metav1.NamespaceDefault).Apply(ctx, lease, metav1.ApplyOptions{FieldManager: manager, Force: true})
	return r.explain("create and patch", err)
}

func (r recorder) RemoveRecord(ctx context.Context) error {
	err := r.client.coordination.Leases(metav1.NamespaceDefault).Delete(ctx, leaseName, metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return r.explain("delete", err)
}

func (r recorder) explain(verbs string, err error) error {
	action := fmt.Sprintf("%s the Lease %s/%s", verbs, metav1.NamespaceDefault, leaseName)
	if apierrors.IsForbidden(err) && !deniedByWebhook(err) {
		return driver.Because(fmt.Errorf("Kubernetes at %s does not permit ebb to %s", r.client.address, action), driver.ErrRefused) //nolint:staticcheck // It starts with a name.
	}
	return r.client.explain(action, err)
}
