package sim

import (
	"cmp"
	"fmt"
	"slices"

	"drover/internal/pve/sim/guest"
	"drover/internal/pve/sim/scripted"
)

// Names in a cluster started with the default Config.
const (
	DefaultPool     = "drover"
	DefaultTemplate = 9000
	SharedStorage   = "ceph"      // rbd
	LocalStorage    = "local-lvm" // lvmthin
)

// Config describes a cluster. Every field has a default.
type Config struct {
	Addr          string     // of the first node, 127.0.0.1:0 by default; the others take free ports on its host
	Nodes         []string   // pve1, pve2 and pve3
	Version       int        // 8, or by default 9
	Pool          string     // DefaultPool
	Storages      []Storage  // SharedStorage, LocalStorage, and "local", which holds no images
	Templates     []Template // DefaultTemplate on SharedStorage
	Latencies     *Latencies // Fast()
	NodeCPUs      int        // 64 threads
	NodeMemoryMiB int        // 256 GiB
	// OldHTTP acts as pve-http-server did before 2025: a 64 KiB body limit, and no message in error bodies.
	OldHTTP bool
	// InProcess opens no sockets and makes no certificates: clients call RoundTrip. It suits testing/synctest.
	InProcess bool
	// NewGuest makes the inside of a VM at its first start. The default is scripted.New.
	NewGuest func(vmid int) guest.Guest
}

// Storage is an entry of storage.cfg.
type Storage struct {
	Name     string
	Type     string   // rbd, nfs, lvmthin, lvm, dir, zfspool and so on; lvm and iscsi have no linked clones
	Shared   bool     // implied by nfs, cifs, rbd, cephfs, iscsi and zfs
	Nodes    []string // all by default
	Content  string   // "images,rootdir" by default
	Disabled bool
}

// Template is a template with a 10 GiB scsi0, a cloud-init drive, a NIC on vmbr0 and the agent enabled.
type Template struct {
	VMID    int
	Node    string            // the first node by default
	Storage string            // SharedStorage by default
	NoPool  bool              // leaves it out of the pool
	Config  map[string]string // set over the defaults; an empty value removes the key, and "STORAGE:GiB" makes a disk
}

func (cfg Config) withDefaults() Config {
	cfg.Addr = cmp.Or(cfg.Addr, "127.0.0.1:0")
	cfg.Version = cmp.Or(cfg.Version, 9)
	cfg.Pool = cmp.Or(cfg.Pool, DefaultPool)
	cfg.Latencies = cmp.Or(cfg.Latencies, Fast())
	cfg.NodeCPUs = cmp.Or(cfg.NodeCPUs, 64)
	cfg.NodeMemoryMiB = cmp.Or(cfg.NodeMemoryMiB, 256<<10)
	if len(cfg.Nodes) == 0 {
		cfg.Nodes = []string{"pve1", "pve2", "pve3"}
	}
	if cfg.Storages == nil {
		cfg.Storages = []Storage{
			{Name: SharedStorage, Type: "rbd"},
			{Name: LocalStorage, Type: "lvmthin"},
			{Name: "local", Type: "dir", Content: "backup,iso,vztmpl"},
		}
	}
	cfg.Storages = slices.Clone(cfg.Storages)
	for i := range cfg.Storages {
		s := &cfg.Storages[i]
		s.Content = cmp.Or(s.Content, "images,rootdir")
		s.Shared = s.Shared || slices.Contains([]string{"nfs", "cifs", "rbd", "cephfs", "iscsi", "zfs"}, s.Type)
	}
	if cfg.NewGuest == nil {
		cfg.NewGuest = func(int) guest.Guest { return scripted.New() }
	}
	if cfg.Templates == nil {
		cfg.Templates = []Template{{VMID: DefaultTemplate}}
	}
	return cfg
}

func (cfg Config) validate() error {
	if cfg.Version != 8 && cfg.Version != 9 {
		return fmt.Errorf("cannot simulate Proxmox VE %d: choose 8 or 9", cfg.Version)
	}
	for i, name := range cfg.Nodes {
		if !nodeName.MatchString(name) {
			return fmt.Errorf("node name %q is not valid: use letters, digits and inner hyphens", name)
		}
		if slices.Contains(cfg.Nodes[:i], name) {
			return fmt.Errorf("node %s is listed twice", name)
		}
	}
	if !poolName.MatchString(cfg.Pool) {
		return fmt.Errorf("pool name %q is not valid: use letters, digits, '.', '_' and '-'", cfg.Pool)
	}
	return nil
}
