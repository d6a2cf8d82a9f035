package pve

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// Int is a whole number, which Proxmox may send as a number, a string or a boolean.
type Int int

func (n *Int) UnmarshalJSON(data []byte) error {
	switch text := strings.Trim(string(data), `"`); text {
	case "null", "", "false":
		*n = 0
	case "true":
		*n = 1
	default:
		value, err := strconv.Atoi(text)
		if err != nil {
			return fmt.Errorf("%.40s is not a whole number", data)
		}
		*n = Int(value)
	}
	return nil
}

// MajorVersion is that of the answering node, such as 9.
func (c *Client) MajorVersion(ctx context.Context) (int, error) {
	reply, err := get[struct{ Version string }](ctx, c, "/version", nil)
	if err != nil {
		return 0, err
	}
	first, _, _ := strings.Cut(reply.Version, ".")
	major, err := strconv.Atoi(first)
	if err != nil {
		return 0, fmt.Errorf("GET /version: %.40q is not a Proxmox VE version", reply.Version)
	}
	return major, nil
}

// Resource is a guest, a node, or a storage on one node.
type Resource struct {
	// Type is "qemu", "lxc", "node", "storage" or a kind that Drover does not use.
	Type string
	Node string

	// These are current. Pool is empty for a token without Pool.Audit.
	VMID             Int
	Tags, Lock, Pool string

	// These are up to minutes old, may be missing, and may describe an earlier guest with the same VMID.
	Name, Status string
	Template     Int

	Storage, Content string
	Shared           Int
}

// Online reports whether a node is in touch with the answering one.
func (r Resource) Online() bool { return r.Status == "online" }

// Resources lists everything that the token may see. It works while nodes are down.
func (c *Client) Resources(ctx context.Context) ([]Resource, error) {
	return get[[]Resource](ctx, c, "/cluster/resources", nil)
}

// Nodes lists the cluster's members.
func (c *Client) Nodes(ctx context.Context) ([]Resource, error) {
	return get[[]Resource](ctx, c, "/cluster/resources", url.Values{"type": {"node"}})
}

// NextID returns the lowest unused VMID, and reserves nothing.
func (c *Client) NextID(ctx context.Context) (int, error) {
	id, err := get[Int](ctx, c, "/cluster/nextid", nil)
	return int(id), err
}

// IsFree reports whether no guest has the VMID, counting those that the token cannot see.
func (c *Client) IsFree(ctx context.Context, vmid int) (bool, error) {
	echo, err := get[Int](ctx, c, "/cluster/nextid", url.Values{"vmid": {strconv.Itoa(vmid)}})
	if Status(err) == http.StatusBadRequest && Says(err, "already exists") {
		return false, nil
	}
	return err == nil && int(echo) == vmid, err
}

// Privileges is a set of privilege names.
type Privileges map[string]Int

// Has looks at the key alone: the value only says whether the privilege propagates.
func (p Privileges) Has(name string) bool {
	_, ok := p[name]
	return ok
}

// Privileges returns what the token may do on an ACL path.
func (c *Client) Privileges(ctx context.Context, path string) (Privileges, error) {
	byPath, err := get[map[string]Privileges](ctx, c, "/access/permissions", url.Values{"path": {path}})
	return byPath[path], err
}

// Grants returns the token's privileges on every path where it has any.
func (c *Client) Grants(ctx context.Context) (map[string]Privileges, error) {
	return get[map[string]Privileges](ctx, c, "/access/permissions", nil)
}
