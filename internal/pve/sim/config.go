package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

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

// Latencies says how long work takes and how long waits last.
type Latencies struct {
	Request   time.Duration // each API call, holding one of its node's three workers
	TaskStart time.Duration // from returning a UPID until the task acts
	Allocate  time.Duration // making or freeing one volume, under the storage lock
	Copy      time.Duration // one disk of a full clone
	Start     time.Duration
	Boot      time.Duration // from the start until the agent may answer
	Stop      time.Duration
	Shutdown  time.Duration
	Migrate   time.Duration // the spell of "lock: migrate"
	HA        time.Duration // until the HA manager acts on a request
	// Contention is the fraction by which each other clone onto a storage slows Allocate and Copy.
	Contention float64

	Broadcast    time.Duration // between pvestatd's broadcasts; zero means at every read, so never stale
	BroadcastTTL time.Duration
	Timeouts
}

// Timeouts are the waits that are fixed in Proxmox.
type Timeouts struct {
	AuthFailure     time.Duration // the delay of a 401
	Hop             time.Duration // until a slow call is answered 596
	KeepAlive       time.Duration
	VMLock          time.Duration
	CloneLock       time.Duration
	StorageLock     time.Duration
	StorageLockHold time.Duration // until the holder of a shared storage's lock is cut off
	AgentPing       time.Duration
	AgentCommand    time.Duration
}

// RealTimeouts returns Proxmox's own values.
func RealTimeouts() Timeouts {
	const s = time.Second
	return Timeouts{
		AuthFailure: 3 * s, Hop: 30 * s, KeepAlive: 5 * s, VMLock: 10 * s, CloneLock: s,
		StorageLock: 10 * s, StorageLockHold: 60 * s, AgentPing: 3 * s, AgentCommand: 5 * s,
	}
}

// Fast returns latencies for tests: work takes milliseconds, and the waits that faults run into are short.
func Fast() *Latencies {
	const ms = time.Millisecond
	l := &Latencies{
		TaskStart: 2 * ms, Allocate: ms, Copy: 20 * ms, Start: 5 * ms, Stop: 5 * ms, Shutdown: 10 * ms,
		Migrate: 100 * ms, HA: 200 * ms, Broadcast: 250 * ms, BroadcastTTL: 5 * time.Minute, Timeouts: RealTimeouts(),
	}
	l.AuthFailure, l.AgentPing = 10*ms, 200*ms
	l.VMLock, l.CloneLock, l.StorageLock = 500*ms, 100*ms, 500*ms
	return l
}

// Realistic returns Proxmox's timeouts and estimates of a busy cluster's pace, all multiplied by scale.
// Parallel clones slow each other until they time out on the storage lock.
// The timeouts of hops, idle connections and agent commands never shrink, as they bound real work.
func Realistic(scale float64) *Latencies {
	s := func(seconds float64) time.Duration { return time.Duration(seconds * scale * float64(time.Second)) }
	unscaled := RealTimeouts()
	return &Latencies{
		Request: s(0.02), TaskStart: s(0.1), Allocate: s(0.4), Copy: s(30), Start: s(2), Boot: s(15), Stop: s(1),
		Shutdown: s(5), Migrate: s(15), HA: s(10), Contention: 0.25, Broadcast: s(10), BroadcastTTL: s(300),
		Timeouts: Timeouts{
			AuthFailure: s(3), VMLock: s(10), CloneLock: s(1), StorageLock: s(10), StorageLockHold: s(60), AgentPing: s(3),
			Hop: max(s(30), unscaled.Hop), KeepAlive: unscaled.KeepAlive, AgentCommand: max(s(5), unscaled.AgentCommand),
		},
	}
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
