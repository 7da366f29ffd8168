package nomad

import (
	"context"
	"fmt"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/state"
)

const pageSize = 2000

// Nomad finds a later page by comparing its token with each item's as text. Where that is not the order of the list,
// pages repeat or items are skipped. Such a list is read in parts, within each of which the two orders agree.

// parts returns queries that together cover a list. It returns none for a list that Nomad pages correctly.
type parts func(context.Context) ([]api.QueryOptions, error)

// list reads all of path, in all namespaces, and sets index to that of the first read. split may be nil.
func list[T any](ctx context.Context, d *Driver, path string, split parts, index *uint64, each func(*T) error) error {
	whole := api.QueryOptions{Namespace: api.AllNamespacesNamespace, PerPage: pageSize}
	var first []*T
	meta, err := d.get(ctx, path, &first, whole)
	if err != nil {
		return err
	}
	*index, whole.NextToken = meta.LastIndex, meta.NextToken
	var queries []api.QueryOptions
	if meta.NextToken != "" && split != nil {
		if queries, err = split(ctx); err != nil {
			return err
		}
	}
	if len(queries) == 0 {
		if err := visit(first, each); err != nil || meta.NextToken == "" {
			return err
		}
		queries = append(queries, whole)
	}
	for _, q := range queries {
		if err := readPages(ctx, d, path, q, each); err != nil {
			return err
		}
	}
	return nil
}

func readPages[T any](ctx context.Context, d *Driver, path string, q api.QueryOptions, each func(*T) error) error {
	q.PerPage = pageSize
	for used := (state.IDs{}); !used.Has(q.NextToken); {
		used.Add(q.NextToken)
		var page []*T
		meta, err := d.get(ctx, path, &page, q)
		if err != nil {
			return err
		}
		if err := visit(page, each); err != nil || meta.NextToken == "" {
			return err
		}
		q.NextToken = meta.NextToken
	}
	return fmt.Errorf("read %s: Nomad at %s repeats the page token %q, so the list would never end", path, d.address, q.NextToken)
}

func visit[T any](items []*T, each func(*T) error) error {
	for _, item := range items {
		if err := each(item); err != nil {
			return err
		}
	}
	return nil
}

// byNamespace splits the list of jobs. Its tokens are "namespace.id", and "prod-eu.x" sorts before "prod.x".
func (d *Driver) byNamespace(ctx context.Context) (queries []api.QueryOptions, err error) {
	names, err := d.namespaces(ctx)
	for _, name := range names {
		queries = append(queries, api.QueryOptions{Namespace: name})
	}
	return queries, err
}

func (d *Driver) namespaces(ctx context.Context) (names []string, err error) {
	var namespaces []struct{ Name string }
	_, err = d.get(ctx, "/v1/namespaces", &namespaces, api.QueryOptions{})
	for _, namespace := range namespaces {
		names = append(names, namespace.Name)
	}
	return names, err
}

// byIDPrefix splits the list of allocs on an older Nomad. Its tokens begin with a Raft index, and "999" sorts after "1000".
// A list with a prefix is ordered and paged by id alone. A prefix must have an even number of digits.
func (d *Driver) byIDPrefix(context.Context) (queries []api.QueryOptions, _ error) {
	if d.version.Load().AtLeast(numericPageTokens) {
		return nil, nil
	}
	for prefix := range 256 {
		queries = append(queries, api.QueryOptions{Namespace: api.AllNamespacesNamespace, Prefix: fmt.Sprintf("%02x", prefix)})
	}
	return queries, nil
}
