package sim

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const (
	storageBytes   = 64 << 40
	cloudInitBytes = 4 << 20
)

var (
	diskKey = regexp.MustCompile(`^(ide|sata|scsi|virtio|efidisk|tpmstate)\d+$`)
	newDisk = regexp.MustCompile(`^[^:]+:(\d+(\.\d+)?|cloudinit)$`)
)

// Volume is a disk image.
type Volume struct {
	ID    string // as in a config, such as ceph:base-9000-disk-0/vm-100-disk-0
	Node  string // empty on shared storage
	Owner int
	Bytes int64
	Base  string // the ID of the volume that a linked clone depends on
}

type volumeKey struct{ node, id string }

func (v *Volume) key() volumeKey { return volumeKey{v.Node, v.ID} }

// disk is a drive that names a volume.
type disk struct{ key, value, storage, volume string }

func (d disk) cloudInit() bool { return strings.HasSuffix(d.volume, "cloudinit") }
func (d disk) iso() bool       { return property(d.value, "media") == "cdrom" && !d.cloudInit() }

// fresh reports whether a clone gets a new volume even when it is linked.
func (d disk) fresh() bool { return d.cloudInit() || strings.HasPrefix(d.key, "tpmstate") }

// on returns the drive's value with another volume, which comes first as Proxmox writes it.
func (d disk) on(v *Volume) string {
	others := slices.DeleteFunc(strings.Split(d.value, ","), func(p string) bool { return !strings.Contains(p, "=") || strings.HasPrefix(p, "file=") })
	value := strings.Join(append([]string{v.ID}, others...), ",")
	if d.cloudInit() {
		return withProperty(value, "media", "cdrom")
	}
	return withProperty(value, "size", formatSize(v.Bytes))
}

func (c config) disks() (all []disk) {
	for _, key := range c.keys() {
		if !diskKey.MatchString(key) {
			continue
		}
		volume := cmp.Or(property(c[key], "file"), property(c[key], ""))
		if storage, _, ok := strings.Cut(volume, ":"); ok {
			all = append(all, disk{key, c[key], storage, volume})
		}
	}
	return all
}

func (s *Storage) holdsImages() bool   { return slices.Contains(splitList(s.Content), "images") }
func (s *Storage) links() bool         { return s.Type != "lvm" && s.Type != "iscsi" }
func (s *Storage) on(node string) bool { return len(s.Nodes) == 0 || slices.Contains(s.Nodes, node) }

// home returns the Node of the volumes that this storage has on a node.
func (s *Storage) home(node string) string {
	if s.Shared {
		return ""
	}
	return node
}

// storage returns nil for an unknown name. Every disk in a config names a known one.
func (c *Cluster) storage(name string) *Storage {
	for i := range c.cfg.Storages {
		if s := &c.cfg.Storages[i]; s.Name == name {
			return s
		}
	}
	return nil
}

func (c *Cluster) usableStorage(name, node string) (*Storage, error) {
	switch s := c.storage(name); {
	case s == nil:
		return nil, fail("storage '%s' does not exist", name)
	case s.Disabled:
		return nil, fail("storage '%s' is disabled", name)
	case !s.on(node):
		return nil, fail("storage '%s' is not available on node '%s'", name, node)
	default:
		return s, nil
	}
}

func (c *Cluster) volumeOf(d disk, node string) *Volume {
	return c.volumes[volumeKey{c.storage(d.storage).home(node), d.volume}]
}

// addVolume completes v with the first free name on the storage, and records it.
func (c *Cluster) addVolume(s *Storage, node string, v Volume, cloudInit bool) *Volume {
	v.Node = s.home(node)
	prefix := s.Name + ":"
	if v.Base != "" && s.Type != "lvmthin" { // whose names do not show their base
		prefix = v.Base + "/"
	}
	for i := 0; ; i++ {
		v.ID = fmt.Sprintf("%svm-%d-disk-%d", prefix, v.Owner, i)
		if cloudInit {
			v.ID = fmt.Sprintf("%svm-%d-cloudinit", prefix, v.Owner)
		}
		if cloudInit || c.volumes[v.key()] == nil {
			c.volumes[v.key()] = &v
			return &v
		}
	}
}

// provide returns a drive's value for the config, first making the volume if it asks for one with STORAGE:GiB.
func (c *Cluster) provide(d disk, vmid int, node string) (string, error) {
	s, err := c.usableStorage(d.storage, node)
	if err != nil || d.iso() {
		return d.value, err
	}
	if !s.holdsImages() {
		return "", fail("storage '%s' does not support vm images", s.Name)
	}
	if !newDisk.MatchString(d.volume) {
		if v := c.volumeOf(d, node); v != nil {
			return d.on(v), nil
		}
		return "", fail("volume %s does not exist", d.volume)
	}
	size := parseSize(strings.TrimPrefix(d.volume, s.Name+":") + "G")
	if d.fresh() || d.key == "efidisk0" {
		size = cloudInitBytes
	}
	return d.on(c.addVolume(s, node, Volume{Owner: vmid, Bytes: size}, d.cloudInit())), nil
}

func (v *Volume) isOn(s *Storage, node string) bool {
	return v.Node == s.home(node) && strings.HasPrefix(v.ID, s.Name+":")
}

func (c *Cluster) usedBytes(s *Storage, node string) (used int64) {
	for _, v := range c.volumes {
		if v.Base == "" && v.isOn(s, node) {
			used += v.Bytes
		}
	}
	return used
}

func (r *call) visibleStorages() []Storage {
	return slices.DeleteFunc(slices.Clone(r.cfg.Storages), func(s Storage) bool {
		return !r.may("/storage/"+s.Name, "Datastore.Audit", "Datastore.AllocateSpace")
	})
}

func (r *call) storageConfig() (any, error) {
	return each(r.visibleStorages(), func(s Storage) object {
		row := object{"storage": s.Name, "type": s.Type, "content": s.Content, "shared": flag(s.Shared)}
		row.setIf("nodes", strings.Join(s.Nodes, ","))
		return row
	}), nil
}

func (r *call) nodeStorages() (any, error) {
	var rows []object
	for _, s := range r.visibleStorages() {
		enabled := !s.Disabled && s.on(r.here.name)
		if !strings.Contains(s.Content, r.args.str("content")) || cmp.Or(r.args.str("storage"), s.Name) != s.Name || r.args.on("enabled") && !enabled {
			continue
		}
		used := r.usedBytes(&s, r.here.name)
		rows = append(rows, object{
			"storage": s.Name, "type": s.Type, "content": s.Content, "shared": flag(s.Shared), "enabled": flag(enabled),
			"active": flag(enabled), "total": int64(storageBytes), "used": used, "avail": storageBytes - used,
		})
	}
	return rows, nil
}

func (r *call) storageContent() (any, error) {
	s, err := r.usableStorage(r.args.str("storage"), r.here.name)
	if err != nil || cmp.Or(r.args.str("content"), "images") != "images" {
		return []object{}, err
	}
	var rows []object
	for _, v := range r.volumes {
		visible := r.may("/storage/"+s.Name, "Datastore.Allocate") || r.may(vmPath(v.Owner), "VM.Config.Disk")
		if visible && v.isOn(s, r.here.name) && cmp.Or(r.vmid, v.Owner) == v.Owner {
			rows = append(rows, object{"volid": v.ID, "vmid": v.Owner, "size": v.Bytes, "content": "images", "format": "raw"})
		}
	}
	return rows, nil
}
