//go:build realcluster

package testenv

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"
)

const (
	// mockPageSize is the only size of page that the mock serves. It passes a request for another size on to Nomad.
	mockPageSize = 2000
	// mockCopies is the number of allocs of each job, and on each node.
	mockCopies = 30
)

// Enlarge returns the address of a mock that shows this many nodes and as many jobs. Its records are copies of a real node, job and alloc under
// other ids. It serves those and their lists, and passes every other request on to Nomad. The cluster must have neither ACLs nor TLS.
func (n *Nomad) Enlarge(nodes int) (address string) {
	n.tb.Helper()
	const job = "sample-job"
	n.Submit(1, Workload{Name: job})
	node, alloc := n.NodeID("n1"), n.Allocs(job, func(*api.AllocationListStub) bool { return true })[0].ID
	uuid := func(i int) string { return fmt.Sprintf("%08x-0000-4000-8000-000000000000", i) }
	// copyOf gives a record the ids of the node, the job and the alloc with these numbers.
	copyOf := func(record string, nodeNumber, jobNumber, allocNumber int) string {
		for _, ids := range [][2]string{
			{node, uuid(nodeNumber)},
			{`"n1"`, fmt.Sprintf(`"node-%d"`, nodeNumber)},
			{job, fmt.Sprint("job-", jobNumber)},
			{alloc, uuid(nodes + allocNumber)},
			{`"Count":1,`, fmt.Sprintf(`"Count":%d,`, mockCopies)},
		} {
			record = strings.ReplaceAll(record, ids[0], ids[1])
		}
		return record
	}
	server, err := url.Parse(n.API.Address())
	Check(n.tb, err)
	mux, proxy := http.NewServeMux(), httputil.NewSingleHostReverseProxy(server)
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	mux.Handle("/", proxy)
	for path, perNode := range map[string]int{"/v1/nodes": 1, "/v1/jobs": 1, "/v1/allocations": mockCopies} {
		list, index := n.sample(path)
		pages := n.compressedPages(nodes*perNode, func(i int) string { return copyOf(list[1:len(list)-1], i%nodes, i/perNode, i) })
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			if r.FormValue("per_page") != strconv.Itoa(mockPageSize) {
				proxy.ServeHTTP(w, r)
				return
			}
			page, _ := strconv.Atoi(r.FormValue("next_token"))
			if page+1 < len(pages) {
				w.Header().Set("X-Nomad-NextToken", strconv.Itoa(page+1))
			}
			w.Header().Set("X-Nomad-Index", index)
			w.Header().Set("X-Nomad-LastContact", "0")
			w.Header().Set("Content-Encoding", "gzip")
			_, _ = w.Write(pages[page])
		})
	}
	for _, kind := range [][3]string{{"/v1/node/", node, "%x"}, {"/v1/job/", job, "job-%d"}} {
		record, _ := n.sample(kind[0] + kind[1])
		mux.HandleFunc(kind[0]+"{id}", func(w http.ResponseWriter, r *http.Request) {
			var i int
			_, _ = fmt.Sscanf(r.PathValue("id"), kind[2], &i)
			_, _ = io.WriteString(w, copyOf(record, i, i, 0))
		})
	}
	mock := httptest.NewServer(mux)
	n.tb.Cleanup(mock.Close)
	return mock.URL
}

// sample returns Nomad's answer for a path, and its index.
func (n *Nomad) sample(path string) (body, index string) {
	var raw json.RawMessage
	meta, err := n.API.Raw().Query(path, &raw, nil)
	Check(n.tb, err)
	return string(raw), strconv.FormatUint(meta.LastIndex, 10)
}

// compressedPages returns a list of count items as pages of JSON, compressed as Nomad sends them.
func (n *Nomad) compressedPages(count int, item func(int) string) (pages [][]byte) {
	for first := 0; first < count; first += mockPageSize {
		var items []string
		for i := first; i < min(first+mockPageSize, count); i++ {
			items = append(items, item(i))
		}
		var page bytes.Buffer
		writer, err := gzip.NewWriterLevel(&page, gzip.BestSpeed)
		Check(n.tb, err)
		_, _ = io.WriteString(writer, "["+strings.Join(items, ",")+"]")
		Check(n.tb, writer.Close())
		pages = append(pages, page.Bytes())
	}
	return pages
}
