package proxmox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"drover/internal/doctor"
	"drover/internal/provider"
	"drover/internal/pve"
)

// ErrUnreachable is wrapped by an error of Check when no API URL answers.
var ErrUnreachable = errors.New("the Proxmox API is unreachable")

// checkup is one run of Check. It gathers every problem, so that one restart is enough to fix them all.
type checkup struct {
	*Backend
	version int
	listing *listing
	granted map[string]pve.Privileges
	// templates are those that could be read.
	templates map[int]source
	// report is every finding, and problems are those that keep the provider from starting.
	report   *doctor.Report
	problems []string
}

func (b *Backend) newCheckup(report *doctor.Report) *checkup {
	return &checkup{Backend: b, granted: map[string]pve.Privileges{}, templates: map[int]source{}, report: report}
}

// Check returns an error for what would fail every Create of an offering, and logs what may pass or can be done without.
func (b *Backend) Check(ctx context.Context, offerings []provider.Offering) error {
	c := b.newCheckup(&doctor.Report{})
	err := c.run(ctx, offerings)
	var refusals []error
	for _, finding := range c.report.Findings {
		if slices.Contains(c.problems, finding.Message) {
			refusals = append(refusals, errors.New(finding.Message))
		} else {
			c.log.Warn("Proxmox start-up check", "problem", finding.Message)
		}
	}
	if len(c.problems) == 0 && pve.IsUnanswered(err) {
		return fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	return errors.Join(append(refusals, err)...)
}

func (c *checkup) run(ctx context.Context, offerings []provider.Offering) (err error) {
	if err := c.checkEndpoints(ctx); err != nil {
		return err
	}
	if c.listing, err = retryBriefly(ctx, func() (*listing, error) { return c.list(ctx) }); err != nil {
		return err
	}
	if err := c.checkVMPrivileges(ctx, offerings); err != nil {
		return err
	}
	for _, offering := range offerings {
		if err := c.checkOffering(ctx, offering); err != nil {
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
			c.report.Fail("api", "an API URL cannot be used: "+err.Error(), apiFix(err))
		}
	}
	if c.version = versions[working]; c.version < 8 {
		return fmt.Errorf("the cluster runs Proxmox VE %d; Drover needs 8 or later", c.version)
	}
	return nil
}

func (c *checkup) checkVMPrivileges(ctx context.Context, offerings []provider.Offering) error {
	needed := machinePrivileges(c.version)
	if slices.ContainsFunc(offerings, func(o provider.Offering) bool { return o.Type.DiskGiB > 0 }) {
		needed = append(needed, "VM.Config.Disk")
	}
	paths := []string{"/vms"}
	if pool := c.config.Pool; pool != "" {
		paths = []string{"/pool/" + pool, "/vms"}
		if ok, err := c.has(ctx, "Pool.Audit", paths[0]); err != nil {
			return err
		} else if !ok {
			c.report.Warn("privileges", "the token lacks Pool.Audit on "+paths[0]+": VMs without a record are found only if the token sees nothing but that pool",
				c.grantFix(paths[0]))
		}
	}
	for _, privilege := range needed {
		if err := c.require(ctx, privilege, paths...); err != nil {
			return err
		}
	}
	return nil
}

func (c *checkup) checkOffering(ctx context.Context, o provider.Offering) error {
	online, member := c.listing.nodes[o.Zone]
	if !member {
		c.refuse("nodes", fmt.Sprintf("node %q is not in the cluster (%s)", o.Zone, strings.Join(slices.Sorted(maps.Keys(c.listing.nodes)), ", ")),
			"pvecm nodes  # use these names in --nodes and --offerings")
		return nil
	}
	if !online {
		c.report.Fail("nodes", "node "+o.Zone+" is offline: its machines cannot be created or changed until it is back", offlineFix)
	}
	template := templateFor(o.Type, o.Zone)
	if row, ok := c.listing.guests[template]; ok && !c.listing.nodes[row.Node] {
		c.report.Fail("template", fmt.Sprintf("template %d is on node %s, which is offline", template, row.Node), offlineFix)
		return nil
	}
	src, err := retryBriefly(ctx, func() (source, error) { return c.source(ctx, template) })
	if err != nil {
		c.report.Fail("template", err.Error(), c.templateFix(template))
		return nil
	}
	c.templates[template] = src
	if !src.config.Template {
		c.report.Warn("template", fmt.Sprintf("VM %d is not a template, so its clones are full copies", template), fmt.Sprint("qm template ", template))
	}
	if err := src.reaches(o.Zone); err != nil && online {
		c.refuse("storage", err.Error(), fmt.Sprintf("qm clone %d NEWID --full 1 --storage SHARED && qm template NEWID  # and use that template", template))
	}
	if err := c.checkClonePrivileges(ctx, src); err != nil {
		return err
	}
	if c.config.Storage != "" {
		c.checkTargetStorage(src, o.Zone)
	}
	return nil
}

func (c *checkup) checkTargetStorage(src source, zone string) {
	name := c.config.Storage
	if !slices.ContainsFunc(slices.Collect(maps.Keys(c.listing.storages)), func(s nodeStorage) bool { return s.storage == name }) {
		if c.granted["/storage/"+name].Has("Datastore.Audit") {
			c.report.Fail("storage", "--proxmox-storage "+name+" does not exist, or is disabled", storageFix)
		} else {
			c.report.Warn("storage", "storage "+name+" cannot be checked: it does not exist, or the token lacks Datastore.Audit on /storage/"+name, c.grantFix("/storage/"+name))
		}
		return
	}
	for _, node := range []string{src.at.Node, zone} {
		switch row, ok := c.listing.storages[nodeStorage{node, name}]; {
		case !ok:
			c.refuse("storage", fmt.Sprintf("--proxmox-storage %s is not available on node %s", name, node), storageFix)
		case row.Content != "" && !slices.Contains(strings.Split(row.Content, ","), "images"):
			c.refuse("storage", fmt.Sprintf("--proxmox-storage %s does not hold VM images", name), doctor.Command("pvesm", "set", name, "--content", row.Content+",images"))
		case row.Shared == 0 && zone != src.at.Node:
			c.refuse("storage", fmt.Sprintf("--proxmox-storage %s is not shared, so template %d on %s cannot be cloned onto %s: "+
				"use a shared storage, or give %[4]s a template of its own with template_by_zone", name, src.at.ID, src.at.Node, zone), storageFix)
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
	c.refuse("privileges", fmt.Sprintf("the token lacks %s on %s, which Proxmox VE %d requires: grant it with pveum acl modify", privilege, paths[0], c.version),
		c.grantFix(paths[0]))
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

func (c *checkup) refuse(check, problem, fix string) {
	c.report.Fail(check, problem, fix)
	c.problems = append(c.problems, problem)
}
