package proxmox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"drover/internal/backend"
	"drover/internal/provider"
	"drover/internal/pve"
)

// sourceLifetime is how long a burst of clones shares one reading of their template.
const sourceLifetime = time.Minute

var errNoTemplate = errors.New("not found in cluster")

// source is a template, as far as cloning it goes.
type source struct {
	at      pve.VM
	config  pve.VMConfig
	support pve.CloneSupport
}

func templateFor(instanceType provider.InstanceType, zone string) int {
	if id, ok := instanceType.TemplateByZone[zone]; ok {
		return id
	}
	return instanceType.TemplateVMID
}

func (b *Backend) source(ctx context.Context, template int) (source, error) {
	src, err := b.sources.get(ctx, template, time.Now().Add(-sourceLifetime), func() (source, error) {
		listing, err := b.lastListing(ctx)
		if err != nil {
			return source{}, err
		}
		src, err := b.readSource(ctx, listing, template)
		if err == nil {
			return src, nil
		}
		if listing, err = b.list(ctx); err != nil {
			return source{}, err
		}
		return b.readSource(ctx, listing, template)
	})
	if err != nil {
		return src, fmt.Errorf("locate template VMID %d: %w", template, err)
	}
	return src, nil
}

func (b *Backend) readSource(ctx context.Context, listing *listing, template int) (src source, err error) {
	row := listing.guests[template]
	if row.Type != "qemu" {
		return src, backend.Final(fmt.Errorf("VMID %d %w (check --template-vmid or template_vmid, and that the token has VM.Audit on it)", template, errNoTemplate))
	}
	src.at = pve.VM{Node: row.Node, ID: template}
	if src.config, err = b.api.Config(ctx, src.at); err != nil {
		return src, err
	}
	src.support, err = b.api.CloneSupport(ctx, src.at)
	return src, err
}

// reaches returns an error unless the template can be cloned onto a node.
func (s source) reaches(zone string) error {
	if zone == s.at.Node || slices.Contains(s.support.Nodes, zone) {
		return nil
	}
	return fmt.Errorf("template %d is on storage of %s that node %s cannot reach: put all its volumes on shared storage, "+
		"or give %[3]s a template of its own with template_by_zone", s.at.ID, s.at.Node, zone)
}

func (b *Backend) isFullClone(src source) bool {
	return b.config.FullClone || b.config.Storage != "" || !src.config.Template || src.support.Linked == 0
}

// storageLock names the lock that Proxmox takes for a VM's disks: one for the cluster if the storage is shared.
func (l *listing) storageLock(node, storage string) string {
	if row, visible := l.storages[nodeStorage{node, storage}]; visible && row.Shared == 0 {
		return storage + "@" + node
	}
	return storage
}
