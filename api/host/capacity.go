package host

import (
	"context"
	"net/http"
)

// Capacity is what a host has for guests in all.
type Capacity struct {
	MemoryMiB   int `json:"memory_mib" doc:"Bounds the sum over warm images and the VMs that are not stopped."`
	CPUs        int `json:"cpus" doc:"Bounds the sum over the VMs that are not stopped. Zero is no limit."`
	DiskFreeMiB int `json:"disk_free_mib" doc:"Free space under database.path, where the disks that the agent makes grow."`
}

func (c *Client) Capacity(ctx context.Context) (Capacity, error) {
	return call[Capacity](ctx, c, http.MethodGet, "/capacity", nil, nil)
}
