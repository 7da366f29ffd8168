//go:build realcluster

package testenv

import (
	"bytes"
	byteorder "encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/rest"
)

const (
	// backgroundLabel is on every object that only makes the cluster large.
	backgroundLabel = "testenv/background"
	// putsPerTransaction keeps a transaction within etcd's default limits on operations and bytes.
	putsPerTransaction = 64
	// In a real large cluster, the changes of pods keep the API server's cache up to date. etcd's notices of progress stand in for those.
	backgroundEtcdFlags = "--quota-backend-bytes 8000000000 --experimental-watch-progress-notify-interval 500ms"
)

// storeBackground writes the objects of this many nodes straight into etcd, in the API server's encoding. That takes a small part of the
// time that creating them through the API would.
func (p *controlPlane) storeBackground(nodes int) {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	var writes errgroup.Group
	writes.SetLimit(8)
	var transaction []byte
	flush := func() {
		message := transaction
		transaction = nil
		writes.Go(func() error { return p.transact(transport, message) })
	}
	puts, serializer := 0, protobuf.NewSerializer(nil, nil)
	generateBackground(p.tb, nodes, func(resource string, o object) {
		var value bytes.Buffer
		Check(p.tb, serializer.Encode(o, &value))
		key := filepath.Join("/registry", resource, o.GetNamespace(), o.GetName())
		// These are the fields TxnRequest.success, RequestOp.request_put, and PutRequest.key and value.
		transaction = appendField(transaction, 2, appendField(nil, 2, appendField(appendField(nil, 1, []byte(key)), 2, value.Bytes())))
		if puts++; puts%putsPerTransaction == 0 {
			flush()
		}
	})
	flush()
	Check(p.tb, writes.Wait())
}

func appendField(message []byte, field protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, field, protowire.BytesType), value)
}

// transact sends etcd an encoded TxnRequest. It makes the gRPC call by hand, so that ebb's module does not depend on etcd's.
func (p *controlPlane) transact(transport http.RoundTripper, message []byte) error {
	frame := append(byteorder.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	request, err := http.NewRequestWithContext(p.tb.Context(), http.MethodPost, "http://"+loopback(p.etcdPort)+"/etcdserverpb.KV/Txn", bytes.NewReader(frame))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/grpc")
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if _, err = io.Copy(io.Discard, response.Body); err == nil && response.Trailer.Get("Grpc-Status") != "0" {
		err = fmt.Errorf("etcd refused a transaction: %v %v", response.Header, response.Trailer)
	}
	return err
}

// hideBackground points admin.json at a proxy that leaves the background out of every list and watch. The scheduler, the controllers and the
// stand-in kubelet then neither hold those objects in memory nor act on them.
func (p *controlPlane) hideBackground() {
	admin := p.adminConfig()
	server, err := url.Parse(admin.Host)
	Check(p.tb, err)
	// The proxy has no credentials of its own, and passes on those of its clients.
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(admin))
	Check(p.tb, err)
	proxy := &http.Server{Handler: &httputil.ReverseProxy{
		Transport:    transport,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
		Rewrite: func(r *httputil.ProxyRequest) {
			if r.SetURL(server); r.In.Method == http.MethodGet {
				query := r.Out.URL.Query()
				query.Set("labelSelector", strings.TrimPrefix(query.Get("labelSelector")+",!"+backgroundLabel, ","))
				r.Out.URL.RawQuery = query.Encode()
			}
		},
	}}
	port := FreePort(p.tb)
	listener, err := new(net.ListenConfig).Listen(p.tb.Context(), "tcp", loopback(port))
	Check(p.tb, err)
	go func() {
		_ = proxy.ServeTLS(listener, filepath.Join(p.dir, "certs", "apiserver.crt"), filepath.Join(p.dir, "certs", "apiserver.key"))
	}()
	p.tb.Cleanup(func() { _ = proxy.Close() })
	p.write("admin.json", fmt.Sprintf(kubeconfigFormat, p.host, port, admin.BearerToken))
}
