//go:build realcluster

package testenv

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	admissionv1 "k8s.io/api/admission/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// OnEviction registers a validating admission webhook on loopback, as operators do. decide is given the pod of each
// eviction that is not a dry run, and returns the denial, or nil. It returns once the API server calls the webhook.
func (k *Kubernetes) OnEviction(decide func(pod string) *metav1.Status) {
	k.tb.Helper()
	var called atomic.Bool
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		called.Store(true)
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID}
		if !*review.Request.DryRun {
			review.Response.Result = decide(review.Request.Name)
		}
		review.Response.Allowed = review.Response.Result == nil
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review)
	}))
	k.tb.Cleanup(server.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	k.Apply(fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: operator},
		webhooks: [{name: operator.example.com, admissionReviewVersions: [v1], sideEffects: NoneOnDryRun, clientConfig: {url: %q, caBundle: %q},
		rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}]}]}`, server.URL, base64.StdEncoding.EncodeToString(authority)))
	Await(k.tb, "the API server to call the webhook", func() bool {
		eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: "none"}}
		k.API.RESTClient().Post().Namespace(metav1.NamespaceDefault).Resource("pods").Name("none").SubResource("eviction").
			Param("dryRun", metav1.DryRunAll).Body(eviction).Do(k.tb.Context())
		return called.Load()
	})
}

// CustomOwner makes a custom resource, and returns the reference by which it controls a pod or a ReplicaSet.
func (k *Kubernetes) CustomOwner(name string) metav1.OwnerReference {
	k.tb.Helper()
	k.Apply(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: apps.example.com},
		spec: {group: example.com, scope: Namespaced, names: {kind: App, plural: apps},
		versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`)
	var made metav1.PartialObjectMetadata
	Await(k.tb, "the custom resource "+name, func() bool {
		body := fmt.Appendf(nil, `{"apiVersion": "example.com/v1", "kind": "App", "metadata": {"name": %q}}`, name)
		data, err := k.API.RESTClient().Post().AbsPath("/apis/example.com/v1/namespaces/default/apps").
			SetHeader("Content-Type", "application/json").SetHeader("Accept", "application/json").Body(body).DoRaw(k.tb.Context())
		return err == nil && json.Unmarshal(data, &made) == nil
	})
	return *metav1.NewControllerRef(&made, made.GroupVersionKind())
}
