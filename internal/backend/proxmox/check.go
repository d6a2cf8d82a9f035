package proxmox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"drover/internal/provider"
	"drover/internal/pve"
)

// ErrUnreachable is wrapped by an error of Check when no API URL answers.
var ErrUnreachable = errors.New("the Proxmox API is unreachable")

// Placement is an instance type that is offered on a node.
type Placement struct {
	Type provider.InstanceType
	Zone string
}

// checkup is one run of Check. It gathers every problem, so that one restart is enough to fix them all.
type checkup struct {
	*Backend
	version  int
	listing  *listing
	granted  map[string]pve.Privileges
	reported map[string]bool
	problems []error
}

// Check returns an error for what would fail every Create of a placement, and logs what may pass or can be done without.
func (b *Backend) Check(ctx context.Context, placements []Placement) error {
	c := &checkup{Backend: b, granted: map[string]pve.Privileges{}, reported: map[string]bool{}}
	err := c.run(ctx, placements)
	if len(c.problems) == 0 && pve.IsUnanswered(err) {
		return fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	return errors.Join(append(c.problems, err)...)
}

func (c *checkup) run(ctx context.Context, placements []Placement) (err error) {
	if err := c.checkEndpoints(ctx); err != nil {
		return err
	}
	if c.listing, err = retryBriefly(ctx, func() (*listing, error) { return c.list(ctx) }); err != nil {
		return err
	}
	if err := c.checkVMPrivileges(ctx, placements); err != nil {
		return err
	}
	for _, placement := range placements {
		if err := c.checkPlacement(ctx, placement); err != nil {
			return err
		}
	}
	return nil
}

// checkEndpoints succeeds if any URL works, so that one node's trouble does not keep the provider down.
func (c *checkup) checkEndpoints(ctx context.Context) error {
	endpoints := c.api.Endpoints()
	versions, failures := make([]int, len(endpoints)), make([]error, len(endpoints))
	var calls sync.WaitGroup
	for i, endpoint := range endpoints {
		calls.Go(func() { versions[i], failures[i] = endpoint.MajorVersion(ctx) })
	}
	calls.Wait()

	working := slices.Index(failures, nil)
	if working < 0 {
		if i := slices.IndexFunc(failures, func(err error) bool { return !pve.IsUnanswered(err) }); i >= 0 {
			return failures[i]
		}
		return errors.Join(failures...)
	}
	for _, err := range failures {
		if err != nil {
			c.warn("an API URL cannot be used: " + err.Error())
		}
	}
	if c.version = versions[working]; c.version < 8 {
		return fmt.Errorf("the cluster runs Proxmox VE %d; Drover needs 8 or later", c.version)
	}
	return nil
}

func (c *checkup) checkVMPrivileges(ctx context.Context, placements []Placement) error {
	needed := []string{"VM.Allocate", "VM.Audit", "VM.Config.CPU", "VM.Config.Memory", "VM.Config.Options", "VM.PowerMgmt"}
	if c.version == 8 {
		needed = append(needed, "VM.Monitor")
	} else {
		needed = append(needed, "VM.GuestAgent.Unrestricted")
	}
	if slices.ContainsFunc(placements, func(p Placement) bool { return p.Type.DiskGiB > 0 }) {
		needed = append(needed, "VM.Config.Disk")
	}
	paths := []string{"/vms"}
	if pool := c.config.Pool; pool != "" {
		paths = []string{"/pool/" + pool, "/vms"}
		if ok, err := c.has(ctx, "Pool.Audit", paths[0]); err != nil {
			return err
		} else if !ok {
			c.warn("the token lacks Pool.Audit on " + paths[0] + ": VMs without a record are found only if the token sees nothing but that pool")
		}
	}
	for _, privilege := range needed {
		if err := c.require(ctx, privilege, paths...); err != nil {
			return err
		}
	}
	return nil
}

func (c *checkup) checkPlacement(ctx context.Context, p Placement) error {
	online, member := c.listing.nodes[p.Zone]
	if !member {
		c.refuse(fmt.Sprintf("node %q is not in the cluster (%s)", p.Zone, strings.Join(slices.Sorted(maps.Keys(c.listing.nodes)), ", ")))
		return nil
	}
	if !online {
		c.warn("node " + p.Zone + " is offline: its machines cannot be created or changed until it is back")
	}
	template := templateFor(p.Type, p.Zone)
	if row, ok := c.listing.guests[template]; ok && !c.listing.nodes[row.Node] {
		c.warn(fmt.Sprintf("template %d is on node %s, which is offline", template, row.Node))
		return nil
	}
	src, err := retryBriefly(ctx, func() (source, error) { return c.source(ctx, template) })
	if err != nil {
		c.warn(err.Error())
		return nil
	}
	if !src.config.Template {
		c.warn(fmt.Sprintf("VM %d is not a template, so its clones are full copies", template))
	}
	if err := src.reaches(p.Zone); err != nil && online {
		c.refuse(err.Error())
	}
	if c.config.Storage != "" {
		c.checkTargetStorage(src, p.Zone)
	}
	return c.checkClonePrivileges(ctx, src)
}

func (c *checkup) checkTargetStorage(src source, zone string) {
	name := c.config.Storage
	if !slices.ContainsFunc(slices.Collect(maps.Keys(c.listing.storages)), func(s nodeStorage) bool { return s.storage == name }) {
		c.warn("storage " + name + " cannot be checked: it does not exist, or the token lacks Datastore.Audit on /storage/" + name)
		return
	}
	for _, node := range []string{src.at.Node, zone} {
		switch row, ok := c.listing.storages[nodeStorage{node, name}]; {
		case !ok:
			c.refuse(fmt.Sprintf("--proxmox-storage %s is not available on node %s", name, node))
		case row.Content != "" && !slices.Contains(strings.Split(row.Content, ","), "images"):
			c.refuse(fmt.Sprintf("--proxmox-storage %s does not hold VM images", name))
		case row.Shared == 0 && zone != src.at.Node:
			c.refuse(fmt.Sprintf("--proxmox-storage %s is not shared, so template %d on %s cannot be cloned onto %s: "+
				"use a shared storage, or give %[4]s a template of its own with template_by_zone", name, src.at.ID, src.at.Node, zone))
		}
	}
}

func (c *checkup) checkClonePrivileges(ctx context.Context, src source) error {
	failures := []error{c.require(ctx, "VM.Clone", fmt.Sprintf("/vms/%d", src.at.ID))}
	for _, disk := range src.config.Disks() {
		if c.config.Storage != "" {
			disk.Storage = c.config.Storage
		}
		failures = append(failures, c.require(ctx, "Datastore.AllocateSpace", "/storage/"+disk.Storage))
	}
	for _, nic := range src.config.NICs() {
		failures = append(failures, c.checkBridge(ctx, nic))
	}
	return errors.Join(failures...)
}

func (c *checkup) checkBridge(ctx context.Context, nic pve.NIC) error {
	zones := []string{"localnetwork"}
	if !strings.HasPrefix(nic.Bridge, "vmbr") {
		// It may be an SDN vnet, whose zone the token cannot look up. Any zone that it has a grant in may be the one.
		grants, err := c.api.Grants(ctx)
		if err != nil {
			return err
		}
		for path := range grants {
			if rest, ok := strings.CutPrefix(path, "/sdn/zones/"); ok {
				zone, _, _ := strings.Cut(rest, "/")
				zones = append(zones, zone)
			}
		}
	}
	var paths []string
	for _, zone := range zones {
		paths = append(paths, "/sdn/zones/"+zone+"/"+nic.Bridge)
		if nic.VLAN != "" {
			paths = append(paths, paths[len(paths)-1]+"/"+nic.VLAN)
		}
	}
	return c.require(ctx, "SDN.Use", paths...)
}

// require reports a privilege that is on none of the paths, and names the first.
func (c *checkup) require(ctx context.Context, privilege string, paths ...string) error {
	for _, path := range paths {
		if ok, err := c.has(ctx, privilege, path); ok || err != nil {
			return err
		}
	}
	c.refuse(fmt.Sprintf("the token lacks %s on %s, which Proxmox VE %d requires: grant it with pveum acl modify", privilege, paths[0], c.version))
	return nil
}

func (c *checkup) has(ctx context.Context, privilege, path string) (bool, error) {
	if _, ok := c.granted[path]; !ok {
		privileges, err := c.privileges(ctx, path)
		if err != nil {
			return false, err
		}
		c.granted[path] = privileges
	}
	return c.granted[path].Has(privilege), nil
}

func (c *checkup) refuse(problem string) {
	if !c.reported[problem] {
		c.problems = append(c.problems, errors.New(problem))
	}
	c.reported[problem] = true
}

func (c *checkup) warn(problem string) {
	if !c.reported[problem] {
		c.log.Warn("Proxmox start-up check", "problem", problem)
	}
	c.reported[problem] = true
}
