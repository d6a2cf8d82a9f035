package sim

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// CloneStage is a point in a clone task at which it can be paused.
type CloneStage string

// The stages, in order. Only after the last does the VM join its pool.
const (
	CloneAccepted CloneStage = "accepted" // nothing exists yet, and nextid still offers the id
	CloneStub     CloneStage = "stub"     // a locked config without name or tags
	CloneCopied   CloneStage = "copied"   // the real config with its disks, still locked
	CloneUnlocked CloneStage = "unlocked" // still on the source's node
	CloneMoved    CloneStage = "moved"    // on the target node
)

var (
	netKey   = regexp.MustCompile(`^net\d+$`)
	nicModel = regexp.MustCompile(`(^|,)(virtio|e1000e?|rtl8139|vmxnet3)(=[0-9A-Fa-f:]{17})?(,|$)`)
)

func mayClone(r *call) error {
	if err := r.require("/vms/"+r.args.str("vmid"), "VM.Clone"); err != nil {
		return err
	}
	return r.mayAllocate(r.args.str("newid"))
}

func (r *call) mayAllocate(vmid string) error {
	if r.may("/vms/"+vmid, "VM.Allocate") || r.args.has("pool") && r.may("/pool/"+r.args.str("pool"), "VM.Allocate") {
		return nil
	}
	return forbidden("")
}

func (r *call) checkPool() error {
	if name := r.args.str("pool"); name != "" && r.pools[name] == nil {
		return forbidden(fmt.Sprintf("pool '%s' does not exist", name))
	}
	return nil
}

// clonePlan is a clone that passed its checks.
type clonePlan struct {
	source  config
	newid   int
	full    bool
	target  string // empty unless it is another node
	storage string // empty keeps each disk on its storage
}

func (r *call) clone() (any, error) {
	if _, err := r.planClone(); err != nil {
		return nil, err
	}
	t := r.fork("qmclone", (*task).runClone)
	t.subject = r.args.int("newid")
	return t.upid, nil
}

func (r *call) planClone() (*clonePlan, error) {
	source, err := r.findVM()
	if err != nil {
		return nil, err
	}
	p := &clonePlan{
		source: maps.Clone(source.config), newid: r.args.int("newid"), storage: r.args.str("storage"),
		full: r.args.onOr("full", !source.config.template()),
	}
	if target := r.args.str("target"); target != r.here.name && target != "localhost" {
		p.target = target
	}
	return p, cmp.Or(r.checkPool(), r.checkDestination(p), r.checkQuorum(), source.checkLock(), r.checkCloneOptions(p),
		r.checkCloneAccess(p), r.checkCloneDisks(p))
}

func (r *call) checkDestination(p *clonePlan) error {
	if p.target != "" && r.node(p.target) == nil {
		return fail("no such cluster node '%s'", p.target)
	}
	if p.storage == "" {
		return nil
	}
	s, err := r.usableStorage(p.storage, r.here.name)
	switch {
	case err != nil:
		return err
	case !s.holdsImages():
		return badParam("storage", "storage '%s' does not support vm images", s.Name)
	case p.target == "":
		return nil
	case !s.on(p.target):
		return fail("storage '%s' is not available on node '%s'", s.Name, p.target)
	case !s.Shared:
		return fail("can't clone to non-shared storage '%s'", s.Name)
	}
	return nil
}

func (r *call) checkCloneOptions(p *clonePlan) error {
	if r.args.has("snapname") {
		return fail("snapshot '%s' does not exist", r.args.str("snapname"))
	}
	for _, name := range []string{"storage", "format"} {
		if !p.full && r.args.has(name) {
			return fail("parameter '%s' not allowed for linked clones", name)
		}
	}
	return nil
}

func (r *call) checkCloneAccess(p *clonePlan) error {
	for _, d := range p.source.disks() {
		if d.iso() {
			continue
		}
		if err := r.require("/storage/"+cmp.Or(p.storage, d.storage), "Datastore.AllocateSpace"); err != nil {
			return err
		}
	}
	for _, key := range slices.Backward(p.source.keys()) { // NICs come before hostpci
		if err := r.checkDevice(key, p.source[key]); err != nil {
			return err
		}
	}
	return nil
}

// checkDevice checks the use of a bridge or of the host's hardware.
func (r *call) checkDevice(key, value string) error {
	switch bridge, mapping := property(value, "bridge"), property(value, "mapping"); {
	case netKey.MatchString(key) && bridge != "":
		return r.require(strings.TrimSuffix("/sdn/zones/localnetwork/"+bridge+"/"+property(value, "tag"), "/"), "SDN.Use")
	case !strings.HasPrefix(key, "hostpci") || value == "":
		return nil
	case mapping == "":
		return fail("only root can set '%s' config for non-mapped devices", key)
	default:
		return r.require("/mapping/pci/"+mapping, "Mapping.Use")
	}
}

func (r *call) checkCloneDisks(p *clonePlan) error {
	disks := p.source.disks()
	for _, d := range disks {
		if p.target != "" && !r.storage(d.storage).Shared {
			return fail("can't clone VM to node '%s' (VM uses local storage)", p.target)
		}
	}
	if r.localVM(p.newid) != nil {
		return fail("unable to create VM %d: config file already exists", p.newid)
	}
	for _, d := range disks {
		if !p.full && !r.linkable(d) {
			return fail("Linked clone feature is not supported for '%s' (%s)", d.volume, d.key)
		}
	}
	return nil
}

// linkable reports whether a VM with this disk can have linked clones.
func (c *Cluster) linkable(d disk) bool {
	return d.iso() || d.fresh() || c.storage(d.storage).links() && strings.HasPrefix(d.volume, d.storage+":base-")
}

func (r *call) feature() (any, error) {
	v, err := r.loadVM()
	if err != nil {
		return nil, err
	}
	has, nodes := true, r.Nodes()
	for _, d := range v.config.disks() {
		s := r.storage(d.storage)
		switch r.args.str("feature") {
		case "clone":
			has = has && r.linkable(d)
		case "snapshot":
			has = has && (d.iso() || s.links())
		}
		nodes = slices.DeleteFunc(nodes, func(n string) bool { return n != v.node && (!s.Shared || !s.on(n)) })
	}
	return object{"hasFeature": flag(has), "nodes": nodes}, nil
}

func (t *task) runClone() error {
	if err := t.reach(CloneAccepted); err != nil {
		return err
	}
	onSource, onNew := t.vmLock(t.here.name, t.vmid), t.vmLock(t.here.name, t.subject)
	onSource.timeout, onNew.timeout = t.lat.CloneLock, t.lat.CloneLock
	source := t.localVM(t.vmid)
	onSource.shared = source == nil || !source.running
	return t.withLock(t.life, onSource, func() error { return t.withLock(t.life, onNew, t.cloneLocked) })
}

func (t *task) cloneLocked() error {
	p, err := t.planClone()
	if err != nil {
		return err
	}
	if t.vms[p.newid] != nil {
		return fail("close (rename) atomic file '/etc/pve/nodes/%s/qemu-server/%d.conf' failed: File exists", t.here.name, p.newid)
	}
	v := &vm{id: p.newid, node: t.here.name, config: config{"lock": "clone", "description": "qmclone temporary file"}}
	t.vms[v.id] = v
	made, err := t.cloneDisks(p, v)
	if err == nil {
		err = t.publishClone(p, v)
	}
	if err == nil || t.killed() {
		return err
	}
	for _, volume := range made {
		if err := t.free(t.ctx, volume); err != nil {
			t.logf("%v", err)
		}
	}
	if v.node == t.here.name { // a config that has moved is out of reach
		t.removeVM(v)
	}
	return fail("clone failed: %v", err)
}

func (t *task) cloneDisks(p *clonePlan, v *vm) (made []*Volume, err error) {
	if err := t.reach(CloneStub); err != nil {
		return nil, err
	}
	if err := t.work(0); err != nil {
		return nil, err
	}
	final := t.inherit(p)
	for _, d := range p.source.disks() {
		if d.iso() {
			final[d.key] = d.value
			continue
		}
		volume, err := t.cloneDisk(p, d)
		if volume != nil {
			made = append(made, volume)
		}
		if err != nil {
			return made, err
		}
		final[d.key] = d.on(volume)
		v.config = final
	}
	v.config = final
	return made, t.reach(CloneCopied)
}

// cloneDisk returns the new volume even when copying into it fails.
func (t *task) cloneDisk(p *clonePlan, d disk) (*Volume, error) {
	s, node := t.storage(cmp.Or(p.storage, d.storage)), t.here.name
	busy := t.storageLock(s, node).name
	t.cloning[busy]++
	defer func() { t.cloning[busy]-- }()

	spec, how := Volume{Owner: p.newid, Bytes: cmp.Or(parseSize(property(d.value, "size")), cloudInitBytes)}, "full"
	if !p.full && !d.fresh() {
		spec.Base, how = d.volume, "linked"
	}
	t.logf("create %s clone of drive %s (%s)", how, d.key, d.volume)
	if err := t.occupyStorage(t.life, s, node); err != nil {
		return nil, err
	}
	volume := t.addVolume(s, node, spec, d.cloudInit())
	if spec.Base != "" || spec.Bytes <= cloudInitBytes {
		return volume, nil
	}
	const steps = 4 // so that the pace follows the number of clones
	for step := 1; step <= steps; step++ {
		if err := t.sleep(t.life, t.slowed(t.lat.Copy/steps, s, node)); err != nil {
			return volume, err
		}
		t.logf("transferred %d%% of %s", 100*step/steps, formatSize(spec.Bytes))
	}
	return volume, nil
}

// inherit returns the clone's config before it has disks.
func (t *task) inherit(p *clonePlan) config {
	final := p.source.merged(config{
		"template": "", "lock": "clone", "smbios1": "uuid=" + newUUID(), "vmgenid": newUUID(),
		"name":        cmp.Or(t.args.str("name"), "Copy-of-VM-"+cmp.Or(p.source["name"], t.args.str("vmid"))),
		"description": cmp.Or(t.args.str("description"), p.source["description"]),
	})
	for _, d := range p.source.disks() {
		delete(final, d.key)
	}
	for key, value := range final {
		if netKey.MatchString(key) {
			final[key] = withNewMAC(value)
		}
	}
	return final
}

func withNewMAC(nic string) string {
	var b [3]byte
	_, _ = rand.Read(b[:]) // never fails
	return nicModel.ReplaceAllString(nic, fmt.Sprintf("${1}${2}=BC:24:11:%02X:%02X:%02X${4}", b[0], b[1], b[2]))
}

func (t *task) publishClone(p *clonePlan, v *vm) error {
	delete(v.config, "lock")
	if err := t.reach(CloneUnlocked); err != nil {
		return err
	}
	v.node = cmp.Or(p.target, v.node)
	if err := t.reach(CloneMoved); err != nil {
		return err
	}
	if err := t.checkPool(); err != nil {
		return fail("add VM to pool failed: pool '%s' does not exist", t.args.str("pool"))
	}
	v.pool = t.args.str("pool")
	return nil
}
