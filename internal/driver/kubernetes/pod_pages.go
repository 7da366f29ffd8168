package kubernetes

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// omissions says what to leave out of a protobuf message. A nil entry omits its field, and any other applies inside its field.
type omissions map[protowire.Number]omissions

var (
	// These are command, args, env, volumeMounts, securityContext and envFrom.
	unreadOfContainer = omissions{3: nil, 4: nil, 7: nil, 9: nil, 15: nil, 19: nil}
	// These are image, imageID, containerID and volumeMounts.
	unreadOfContainerStatus = omissions{6: nil, 7: nil, 8: nil, 12: nil}
	// unreadOfPod has the largest fields that convertPod does not read.
	unreadOfPod = omissions{
		1: {17: nil},                                                 // metadata: managedFields
		2: {2: unreadOfContainer, 20: unreadOfContainer},             // spec: containers, initContainers
		3: {8: unreadOfContainerStatus, 10: unreadOfContainerStatus}, // status: containerStatuses, initContainerStatuses
	}
	// A response is a runtime.Unknown, whose field 2 is a PodList, whose field 2 has the pods.
	unreadOfPage = omissions{2: {2: unreadOfPod}}
)

// protobufPrefix begins every response that is in protobuf.
const protobufPrefix = "k8s\x00"

// podPages is a source of pods whose lists lack the fields in unreadOfPod. Collecting the garbage of full pods would take most of the
// time of a large list. It reads one page at a time.
type podPages struct {
	typedcorev1.PodInterface
	rest rest.Interface
	// Each page reuses these buffers.
	body bytes.Buffer
	kept []byte
}

// List implements source.
func (p *podPages) List(ctx context.Context, options metav1.ListOptions) (*corev1.PodList, error) {
	response, err := p.rest.Get().Resource("pods").VersionedParams(&options, scheme.ParameterCodec).Stream(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Close() }()
	p.body.Reset()
	if _, err := p.body.ReadFrom(response); err != nil {
		return nil, err
	}
	data, list := p.body.Bytes(), &corev1.PodList{}
	if message, isProtobuf := bytes.CutPrefix(data, []byte(protobufPrefix)); isProtobuf {
		if p.kept, err = unreadOfPage.appendRest(append(p.kept[:0], protobufPrefix...), message); err != nil {
			return nil, err
		}
		data = p.kept
	}
	if err = runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), data, list); list.Continue == "" {
		p.body, p.kept = bytes.Buffer{}, nil
	}
	return list, err
}

// appendRest appends an encoded message to out, without the omitted fields.
func (o omissions) appendRest(out, message []byte) (_ []byte, err error) {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return nil, errors.New("the response is not valid protobuf")
		}
		field := message[:size]
		message = message[size:]
		switch inner, listed := o[number]; {
		case !listed || kind != protowire.BytesType:
			out = append(out, field...)
		case inner != nil:
			_, _, tagSize := protowire.ConsumeTag(field)
			value, _ := protowire.ConsumeBytes(field[tagSize:])
			out = append(out, field[:tagSize]...)
			start := len(out)
			if out, err = inner.appendRest(out, value); err != nil {
				return nil, err
			}
			out = slices.Insert(out, start, protowire.AppendVarint(make([]byte, 0, 10), uint64(len(out)-start))...)
		}
	}
	return out, nil
}
