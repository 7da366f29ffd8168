package nomad

import (
	"context"
	"fmt"

	"github.com/hashicorp/nomad/api"
)

const pageSize = 2000

// Nomad finds the next page by comparing the page token with each item's token as text. If the list is not in that order,
// pages repeat or skip items. ebb reads such a list in parts, within which the two orders agree.

// parts returns queries that together cover a list. It returns none for a list that Nomad pages correctly.
type parts func(context.Context) ([]api.QueryOptions, error)

// list reads all of path, in all namespaces, and sets index to that of the first read. split may be nil.
func list[T any](ctx context.Context, c *client, path string, split parts, index *uint64, each func(*T) error) error {
	all := api.QueryOptions{Namespace: api.AllNamespacesNamespace, PerPage: pageSize}
	var first []*T
	meta, err := c.get(ctx, path, &first, all)
	if err != nil {
		return err
	}
	*index, all.NextToken = meta.LastIndex, meta.NextToken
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
		queries = append(queries, all)
	}
	return visit(queries, func(q api.QueryOptions) error { return readPages(ctx, c, path, q, each) })
}

func visit[T any](items []T, each func(T) error) error {
	for _, item := range items {
		if err := each(item); err != nil {
			return err
		}
	}
	return nil
}

func readPages[T any](ctx context.Context, c *client, path string, q api.QueryOptions, each func(*T) error) error {
	q.PerPage = pageSize
	for used := map[string]bool{}; !used[q.NextToken]; {
		used[q.NextToken] = true
		var page []*T
		meta, err := c.get(ctx, path, &page, q)
		if err != nil {
			return err
		}
		if err := visit(page, each); err != nil || meta.NextToken == "" {
			return err
		}
		q.NextToken = meta.NextToken
	}
	return fmt.Errorf("read %s: Nomad at %s repeats the page token %q, so the list would never end", path, c.address, q.NextToken)
}

// byNamespace splits the list of jobs. Its tokens are "namespace.id", and "prod-eu.x" sorts before "prod.x".
func (c *client) byNamespace(ctx context.Context) (queries []api.QueryOptions, err error) {
	names, err := c.namespaces(ctx)
	for _, name := range names {
		queries = append(queries, api.QueryOptions{Namespace: name})
	}
	return queries, err
}

func (c *client) namespaces(ctx context.Context) (names []string, err error) {
	var namespaces []struct{ Name string }
	err = c.read(ctx, "/v1/namespaces", &namespaces)
	for _, namespace := range namespaces {
		names = append(names, namespace.Name)
	}
	return names, err
}

// byIDPrefix splits the list of allocs on an older Nomad. Its tokens begin with a Raft index, and "999" sorts after "1000".
// A list with a prefix is ordered and paged by id alone. A prefix must have an even number of digits.
func (c *client) byIDPrefix(context.Context) (queries []api.QueryOptions, _ error) {
	if c.version.Load().AtLeast(numericPageTokens) {
		return nil, nil
	}
	for prefix := range 256 {
		queries = append(queries, api.QueryOptions{Namespace: api.AllNamespacesNamespace, Prefix: fmt.Sprintf("%02x", prefix)})
	}
	return queries, nil
}
