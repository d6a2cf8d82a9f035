package pve

import "context"

// Usage is how full a node, a storage on one node, or a guest is. Sizes are in bytes.
// A node's figures are zero for a token without Sys.Audit on it.
type Usage struct {
	Resource
	MaxCPU, MaxMem, Mem, MaxDisk, Disk Int
}

// Usages is Resources with the figures.
func (c *Client) Usages(ctx context.Context) ([]Usage, error) {
	return get[[]Usage](ctx, c, "/cluster/resources", nil)
}

// Pool is a resource pool.
type Pool struct {
	Name string `json:"poolid"`
}

// Pools lists those on which the token has Pool.Audit.
func (c *Client) Pools(ctx context.Context) ([]Pool, error) {
	return get[[]Pool](ctx, c, "/pools", nil)
}
