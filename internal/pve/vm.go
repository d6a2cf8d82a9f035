package pve

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// The bounds of a VMID.
const (
	MinVMID = 100
	MaxVMID = 999_999_999
)

// VM is the address of a QEMU guest.
type VM struct {
	Node string
	ID   int
}

// ParseVM reads the form that String writes.
func ParseVM(text string) (VM, error) {
	node, digits, _ := strings.Cut(text, "/")
	id, err := strconv.Atoi(digits)
	if err != nil || node == "" || id < MinVMID || id > MaxVMID {
		return VM{}, fmt.Errorf("%q does not name a Proxmox VM as <node>/<vmid>", text)
	}
	return VM{Node: node, ID: id}, nil
}

func (vm VM) String() string { return vm.Node + "/" + strconv.Itoa(vm.ID) }

func (vm VM) path(leaf string) string {
	return "/nodes/" + url.PathEscape(vm.Node) + "/qemu/" + strconv.Itoa(vm.ID) + leaf
}

// Config reads a VM's configuration, pending changes included.
func (c *Client) Config(ctx context.Context, vm VM) (VMConfig, error) {
	config, err := get[VMConfig](ctx, c, vm.path("/config"), nil)
	if err == nil && len(config.keys) == 0 {
		// An empty configuration would pass for somebody else's VM.
		err = &Error{Call: "GET " + vm.path("/config"), Status: http.StatusInternalServerError}
	}
	return config, err
}

// ConfigChange is a write to a VM's configuration. Zero fields are left alone.
type ConfigChange struct {
	// Digest makes the write fail if the configuration has changed since it was read.
	Digest      string `json:"digest,omitempty"`
	Description string `json:"description,omitempty"`
	Tags        string `json:"tags,omitempty"`
	Agent       string `json:"agent,omitempty"`
	Sockets     int    `json:"sockets,omitempty"`
	Cores       int    `json:"cores,omitempty"`
	MemoryMiB   int    `json:"memory,omitempty"`
	BalloonMiB  int    `json:"balloon,omitempty"`
	// Delete is a comma-separated list of keys.
	Delete string `json:"delete,omitempty"`
}

// SetConfig returns once the change is written.
func (c *Client) SetConfig(ctx context.Context, vm VM, change ConfigChange) error {
	_, err := call[json.RawMessage](ctx, c, request{method: http.MethodPut, path: vm.path("/config"), body: change})
	return err
}

// CloneSupport says how a template can be cloned.
type CloneSupport struct {
	Linked Int `json:"hasFeature"`
	// Nodes are those that reach all of its volumes.
	Nodes []string
}

// CloneSupport asks the template's node.
func (c *Client) CloneSupport(ctx context.Context, template VM) (CloneSupport, error) {
	return get[CloneSupport](ctx, c, template.path("/feature"), url.Values{"feature": {"clone"}})
}

// Clone describes a VM to be made from a template.
type Clone struct {
	NewID       int    `json:"newid"`
	Name        string `json:"name"`
	Description string `json:"description"`
	Full        bool   `json:"full"`
	Target      string `json:"target,omitempty"`
	Pool        string `json:"pool,omitempty"`
	Storage     string `json:"storage,omitempty"`
}

// Clone starts a clone.
func (c *Client) Clone(ctx context.Context, template VM, clone Clone) (UPID, error) {
	return c.startTask(ctx, request{method: http.MethodPost, path: template.path("/clone"), body: clone})
}

// Resize sets the size of a disk. The size is absolute, so the call is safe to repeat.
func (c *Client) Resize(ctx context.Context, vm VM, disk string, gib int) (UPID, error) {
	body := struct {
		Disk string `json:"disk"`
		Size string `json:"size"`
	}{disk, strconv.Itoa(gib) + "G"}
	return c.startTask(ctx, request{method: http.MethodPut, path: vm.path("/resize"), body: body})
}

// Power is the live state of a VM.
type Power struct {
	// Status is "running" or "stopped". QMPStatus is finer: a running VM may be "paused", for one.
	Status, QMPStatus string
}

// Stopped reports whether the VM has no process.
func (p Power) Stopped() bool { return p.Status == "stopped" }

// Power asks the VM's node.
func (c *Client) Power(ctx context.Context, vm VM) (Power, error) {
	return get[Power](ctx, c, vm.path("/status/current"), nil)
}

// Start powers a VM on. For one under HA, the task only files a request.
func (c *Client) Start(ctx context.Context, vm VM) (UPID, error) {
	return c.startTask(ctx, request{method: http.MethodPost, path: vm.path("/status/start")})
}

// Stop pulls a VM's plug. For one under HA, the task only files a request.
func (c *Client) Stop(ctx context.Context, vm VM) (UPID, error) {
	return c.startTask(ctx, request{method: http.MethodPost, path: vm.path("/status/stop")})
}

// Destroy removes a stopped VM with its HA, backup and replication entries. Disks that its configuration does not
// name are left alone: on a storage that two clusters share, they may be the other's.
func (c *Client) Destroy(ctx context.Context, vm VM) (UPID, error) {
	return c.startTask(ctx, request{method: http.MethodDelete, path: vm.path(""), query: url.Values{"purge": {"1"}}})
}

func (c *Client) startTask(ctx context.Context, req request) (UPID, error) {
	task, err := call[UPID](ctx, c, req)
	if err == nil && task.Type() == "" {
		return "", &ConnError{Call: req.String(), Sent: true, Err: fmt.Errorf("the reply %.80q names no task", task)}
	}
	return task, err
}
