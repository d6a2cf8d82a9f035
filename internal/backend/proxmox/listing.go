package proxmox

import (
	"context"
	"maps"
	"time"

	"drover/internal/pve"
)

// listing is the cluster as the token sees it. Nothing changes one once it is made.
type listing struct {
	guests   map[int]pve.Resource
	nodes    membership
	storages map[nodeStorage]pve.Resource
}

type nodeStorage struct{ node, storage string }

// membership says which nodes are online.
type membership map[string]bool

// vouchesFor reports whether the answering node's view is current for a VM last seen on the given node.
// A node that is cut off from its cluster goes on answering, from a view that lacks every VM made since.
func (m membership) vouchesFor(node string) bool {
	online := 0
	for _, isOnline := range m {
		if isOnline {
			online++
		}
	}
	return m[node] || 2*online > len(m)
}

func newListing(rows []pve.Resource) *listing {
	l := &listing{guests: map[int]pve.Resource{}, nodes: membership{}, storages: map[nodeStorage]pve.Resource{}}
	for _, row := range rows {
		switch row.Type {
		case "qemu", "lxc":
			l.guests[int(row.VMID)] = row
		case "node":
			l.nodes[row.Node] = row.Online()
		case "storage":
			l.storages[nodeStorage{row.Node, row.Storage}] = row
		}
	}
	return l
}

// list reads the cluster as it is now.
func (b *Backend) list(ctx context.Context) (*listing, error) { return b.listSince(ctx, time.Now()) }

// lastListing is of any age, so what it says is only a hint. It is the one read that grows with the fleet.
func (b *Backend) lastListing(ctx context.Context) (*listing, error) {
	return b.listSince(ctx, time.Time{})
}

func (b *Backend) listSince(ctx context.Context, after time.Time) (*listing, error) {
	return b.listing.get(ctx, struct{}{}, after, func() (*listing, error) {
		rows, err := b.api.Resources(ctx)
		if err != nil {
			return nil, err
		}
		l := newListing(rows)
		b.vmids.setUsed(maps.Keys(l.guests))
		return l, nil
	})
}
