package proxmox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"drover/internal/backend"
	"drover/internal/provider"
	"drover/internal/pve"
)

// verdicts remembers the markers of VMs whose row in the listing does not settle whose they are.
type verdicts struct {
	mu      sync.Mutex
	markers map[appearance]marker
}

// appearance is what a listing shows of a VM. When it changes, the VM is read again.
type appearance struct {
	vmid             int
	name, tags, pool string
}

func appearanceOf(row pve.Resource) appearance {
	// The name comes late and goes with a node's broadcasts, so it counts only where the tags say nothing.
	if isFleet(row) {
		row.Name = ""
	}
	return appearance{int(row.VMID), row.Name, row.Tags, row.Pool}
}

// survey is one run of DescribeManaged.
type survey struct {
	*Backend
	listing    *listing
	remembered map[appearance]marker
	learnt     map[appearance]marker
	// silent nodes are not asked again in this run.
	silent map[string]bool
	// seesOnlyPool is asked at most once, and only if needed.
	seesOnlyPool func() (bool, error)
	inventory    provider.Inventory
}

// DescribeManaged implements provider.Backend.
func (b *Backend) DescribeManaged(ctx context.Context, known []provider.VM) (provider.Inventory, error) {
	b.verdicts.mu.Lock()
	defer b.verdicts.mu.Unlock()
	listing, err := retryBriefly(ctx, func() (*listing, error) { return b.list(ctx) })
	if err != nil {
		return provider.Inventory{}, fmt.Errorf("list the cluster's VMs: %w", err)
	}
	if !listing.nodes.vouchesFor("") {
		b.api.Distrust()
	}
	s := &survey{
		Backend: b, listing: listing,
		remembered: b.verdicts.markers, learnt: map[appearance]marker{}, silent: map[string]bool{},
		seesOnlyPool: sync.OnceValues(func() (bool, error) { return b.seesOnlyPool(ctx) }),
	}
	// What a run that is cut short has learnt gives the next one a start.
	complete := false
	defer func() {
		if !complete {
			maps.Insert(s.learnt, maps.All(s.remembered))
		}
		b.verdicts.markers = s.learnt
	}()

	accounted := make(map[int]bool, len(known))
	for _, owner := range known {
		v, err := b.handle(owner)
		if err != nil {
			// Without a VMID there is nothing to compare.
			continue
		}
		exists, err := s.checkKnown(ctx, v)
		if err != nil {
			return provider.Inventory{}, fmt.Errorf("check VM %s: %w", owner.Ref, err)
		}
		accounted[v.at.ID] = accounted[v.at.ID] || exists
	}
	for _, id := range slices.Sorted(maps.Keys(listing.guests)) {
		if accounted[id] {
			continue
		}
		if err := s.checkUnknown(ctx, listing.guests[id]); err != nil {
			return provider.Inventory{}, fmt.Errorf("check VM %d: %w", id, err)
		}
	}
	complete = true
	return s.inventory, nil
}

// checkKnown notes a VM that moved or went. It returns false only if the VM is gone.
func (s *survey) checkKnown(ctx context.Context, v *vm) (exists bool, err error) {
	row, visible := s.listing.guests[v.at.ID]
	gone := visible && row.Type != "qemu"
	switch {
	case !visible && s.listing.nodes.vouchesFor(v.at.Node):
		gone, err = retryBriefly(ctx, func() (bool, error) { return s.api.IsFree(ctx, v.at.ID) })
	case !visible || gone:
	case s.looksOurs(row, v):
		s.noteMove(row, v)
	default:
		config, ok, err := s.read(ctx, row)
		if !ok {
			return true, err
		}
		sight := v.verify(config)
		if gone = errors.Is(sight, backend.ErrGone); sight == nil {
			s.noteMove(row, v)
		}
	}
	if gone {
		s.inventory.Gone = append(s.inventory.Gone, v.owner)
	}
	return !gone, err
}

// looksOurs is enough for a report. Before anything is done to a VM, its description is read.
func (s *survey) looksOurs(row pve.Resource, v *vm) bool {
	if slices.Contains(pve.SplitTags(row.Tags), machineTag(v.owner.MachineID)) {
		return true
	}
	marker, ok := s.recall(row)
	return ok && marker.belongsTo(v.owner, v.at.ID)
}

func (s *survey) noteMove(row pve.Resource, v *vm) {
	if row.Node != v.at.Node {
		moved := v.owner
		moved.Ref = pve.VM{Node: row.Node, ID: v.at.ID}.String()
		s.inventory.Moved = append(s.inventory.Moved, moved)
	}
}

func (s *survey) checkUnknown(ctx context.Context, row pve.Resource) error {
	id, pool := int(row.VMID), s.config.Pool
	marked := strings.HasPrefix(row.Name, fleetPrefix) || isFleet(row)
	if row.Type != "qemu" || !marked {
		return nil
	}
	if pool != "" && row.Pool != pool {
		if row.Pool != "" {
			return nil
		}
		if inPool, err := s.seesOnlyPool(); !inPool {
			return err
		}
	}
	isOurs := func(m marker) bool { return m.describes(id) && m.hasLabel(s.config.Label) }
	// Only "not ours" is taken from memory. Whether a VM is free must be current.
	if marker, ok := s.recall(row); ok && !isOurs(marker) {
		return nil
	}
	config, ok, err := s.read(ctx, row)
	if marker := parseMarker(config.Description); ok && !config.Template && isOurs(marker) {
		owner := provider.VM{MachineID: marker.machineID, Ref: pve.VM{Node: row.Node, ID: id}.String(), CreatedBy: marker.createdBy}
		s.inventory.Unknown = append(s.inventory.Unknown, marker.Found(owner))
	}
	return err
}

func (s *survey) recall(row pve.Resource) (marker, bool) {
	marker, ok := s.remembered[appearanceOf(row)]
	if ok {
		s.learnt[appearanceOf(row)] = marker
	}
	return marker, ok
}

// read returns false if the VM cannot be seen just now.
func (s *survey) read(ctx context.Context, row pve.Resource) (config pve.VMConfig, ok bool, err error) {
	if !s.listing.nodes[row.Node] || s.silent[row.Node] {
		return config, false, nil
	}
	at := pve.VM{Node: row.Node, ID: int(row.VMID)}
	config, err = retryBriefly(ctx, func() (pve.VMConfig, error) { return s.api.Config(ctx, at) })
	switch {
	case pve.IsUnanswered(err) && pve.Status(err) != 0:
		s.log.Warn("node does not answer; its VMs stay as they were", "node", row.Node, "err", err)
		s.silent[row.Node] = true
		return config, false, nil
	case pve.IsMisplaced(err) || pve.Status(err) == http.StatusForbidden:
		return config, false, nil
	case err != nil:
		return config, false, err
	case config.Template:
		s.learnt[appearanceOf(row)] = marker{}
	case config.Lock != "clone" && config.Lock != "destroyed":
		s.learnt[appearanceOf(row)] = parseMarker(config.Description)
	}
	return config, true, nil
}

// seesOnlyPool reports whether a VM that is listed without a pool is in ours all the same. That is so for a token
// which lacks Pool.Audit, and sees VMs through the pool alone.
func (b *Backend) seesOnlyPool(ctx context.Context) (bool, error) {
	onPool, err := b.privileges(ctx, "/pool/"+b.config.Pool)
	if err != nil || onPool.Has("Pool.Audit") {
		return false, err
	}
	onAll, err := b.privileges(ctx, "/vms")
	return err == nil && !onAll.Has("VM.Audit"), err
}

func (b *Backend) privileges(ctx context.Context, path string) (pve.Privileges, error) {
	return retryBriefly(ctx, func() (pve.Privileges, error) { return b.api.Privileges(ctx, path) })
}
