package kubernetes

import (
	"bytes"
	"io"
	"net/http"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
)

func TestAPageOfPodsLosesOnlyWhatEbbDoesNotRead(t *testing.T) {
	const read = `name: main, restartPolicy: Always, ports: [{hostPort: 80}], resources: {requests: {cpu: 1}}, startupProbe: {initialDelaySeconds: 7}`
	page := func(meta, container, status string) (encoded []byte) {
		containers, statuses := "[{"+read+container+"}]", "[{name: main, allocatedResources: {cpu: 2}, state: {waiting: {reason: CrashLoopBackOff}}"+status+"}]"
		list := object[corev1.PodList](t, `{apiVersion: v1, kind: PodList, metadata: {continue: more}, items: [{metadata: {uid: p, labels: {app: web}`+meta+`},
  spec: {containers: `+containers+`, initContainers: `+containers+`}, status: {containerStatuses: `+statuses+`, initContainerStatuses: `+statuses+`}}]}`)
		var buffer bytes.Buffer
		if err := protobuf.NewSerializer(nil, nil).Encode(list, &buffer); err != nil {
			t.Fatal(err)
		}
		return buffer.Bytes()
	}
	full := page(", managedFields: [{manager: m}]",
		", command: [c], args: [a], env: [{name: E}], envFrom: [{prefix: P}], volumeMounts: [{name: v}], securityContext: {privileged: true}",
		", image: i, imageID: i, containerID: c, volumeMounts: [{name: v}]")

	d, _ := driverFor(t, "", 0, "")
	var body []byte
	d.client.credentials.transport.Store(new(http.RoundTripper(roundTripFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/vnd.kubernetes.protobuf"}}, Body: io.NopCloser(bytes.NewReader(body))}, nil
	}))))
	list := func(from source[*corev1.PodList], response []byte) *corev1.PodList {
		body = response
		pods, err := from.List(t.Context(), metav1.ListOptions{})
		if err != nil {
			t.Fatal(err)
		}
		pods.TypeMeta = metav1.TypeMeta{}
		return pods
	}
	plain, pages := d.client.core.Pods(""), &podPages{rest: d.client.core.RESTClient()}
	got := list(pages, full)
	if want := list(plain, page("", "", "")); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if a, b := convertPod(&got.Items[0]), convertPod(&list(plain, full).Items[0]); !reflect.DeepEqual(a, b) {
		t.Errorf("the pod converts to %+v, and in full to %+v", a, b)
	}
	body = full[:len(full)/2]
	if _, err := pages.List(t.Context(), metav1.ListOptions{}); err == nil {
		t.Error("half a page was accepted")
	}
}
