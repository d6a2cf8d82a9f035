package sim

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

var (
	tagsField    = text.format(`^(?i)[;, ]*([a-z0-9_][a-z0-9_+.-]*([;, ]+|$))*$`, "invalid characters in tag")
	configSchema = newConfigSchema()

	// keyPrivileges says who may write each config key, or each family of numbered keys.
	keyPrivileges = map[string]string{
		"VM.Config.CPU":       "cores sockets vcpus cpu cpulimit cpuunits numa",
		"VM.Config.Memory":    "memory balloon shares",
		"VM.Config.Options":   "name description tags agent onboot protection template ostype boot bios startup localtime",
		"VM.Config.HWType":    "scsihw machine vga serial smbios hotplug kvm acpi tablet hostpci vmgenid",
		"VM.Config.Network":   "net",
		"VM.Config.Disk":      "ide sata scsi virtio efidisk tpmstate bootdisk",
		"VM.Config.Cloudinit": "ipconfig ciuser cipassword sshkeys citype cicustom ciupgrade nameserver searchdomain",
	}
	coldKeys = strings.Fields("cores sockets vcpus memory cpu numa agent bios machine scsihw ostype")
)

func newConfigSchema() schema {
	s := schema{
		"name": nameField, "description": text.maxLength(8192), "tags": tagsField, "bios": oneOf("seabios", "ovmf"),
		"cores": integer.atLeast(1), "sockets": integer.atLeast(1), "vcpus": integer.atLeast(1), "balloon": integer.atLeast(0),
		"cpuunits": integer.atLeast(1), "shares": integer.atLeast(0),
		"lock": oneOf("backup", "clone", "create", "migrate", "rollback", "snapshot", "snapshot-delete", "suspending", "suspended"),
		"memory": text.format(`^(current=)?\d+$`, "format error").with(func(v string) string {
			return complainIf(memoryMiB(v) < 16, "invalid format - format error\ncurrent: value must have a minimum value of 16")
		}),
	}
	for _, key := range strings.Fields("template protection onboot numa kvm acpi tablet localtime ciupgrade") {
		s[key] = boolean
	}
	for _, key := range strings.Fields(`agent cpu cpulimit ostype boot bootdisk startup scsihw machine vga smbios1 vmgenid hotplug
		ciuser cipassword sshkeys citype cicustom nameserver searchdomain`) {
		s[key] = text
	}
	for family, count := range map[string]int{
		"ide": 4, "sata": 6, "scsi": 31, "virtio": 16, "efidisk": 1, "tpmstate": 1, "net": 32, "ipconfig": 32, "serial": 4, "hostpci": 16,
	} {
		for i := range count {
			s[fmt.Sprint(family, i)] = text
		}
	}
	return s
}

func (r *call) readConfig() (any, error) {
	v, err := r.loadVM()
	if err != nil {
		return nil, err
	}
	shown := v.config
	if !r.args.on("current") {
		shown = shown.merged(v.pending)
	}
	reply := object{"digest": v.digest()}
	for key, value := range shown {
		switch kind := configSchema[key].kind; {
		case kind == integer.kind || kind == boolean.kind:
			reply[key] = atoi(value)
		case key == "description":
			reply.setIf(key, strings.TrimRight(value, " \t\r\n"))
		case key == "cipassword":
			reply[key] = "**********"
		default:
			reply[key] = value
		}
	}
	return reply, nil
}

// configArgs returns the config keys among the call's parameters.
func (r *call) configArgs() config {
	changes := config{}
	for key := range r.args {
		if _, ok := configSchema[key]; ok {
			changes[key] = r.args.str(key)
		}
	}
	if tags, ok := changes["tags"]; ok {
		changes["tags"] = strings.Join(slices.Compact(slices.Sorted(slices.Values(splitList(strings.ToLower(tags))))), ";")
	}
	return changes
}

// requestedChanges checks what can be checked of a write without the VM.
func (r *call) requestedChanges() (config, error) {
	changes := r.configArgs()
	for _, key := range r.args.list("delete") {
		if _, known := configSchema[key]; !known {
			return nil, badParam("delete", "unknown option '%s'", key)
		}
		if r.args.has(key) {
			return nil, badParam("delete", "you can't use '-%[1]s' and -delete %[1]s' at the same time", key)
		}
		changes[key] = ""
	}
	if err := r.refuseSkiplock(); err != nil {
		return nil, err
	}
	if len(changes) == 0 {
		return nil, fail("no options specified")
	}
	return changes, r.mayChange(vmPath(r.vmid), changes)
}

// mayChange checks the privilege for each key on path.
func (r *call) mayChange(path string, changes config) error {
	for _, key := range changes.keys() {
		var anyOf []string
		for privilege, families := range keyPrivileges {
			if slices.Contains(strings.Fields(families), strings.TrimRight(key, "0123456789")) {
				anyOf = append(anyOf, privilege)
			}
		}
		if len(anyOf) == 0 {
			return fail("only root can set '%s' config", key)
		}
		if anyOf[0] == "VM.Config.Cloudinit" {
			anyOf = append(anyOf, "VM.Config.Network")
		}
		if err := cmp.Or(r.require(path, anyOf...), r.checkDevice(key, changes[key])); err != nil {
			return err
		}
	}
	for _, d := range changes.disks() {
		if err := r.require("/storage/"+d.storage, "Datastore.AllocateSpace"); err != nil {
			return err
		}
	}
	return nil
}

// loadForWrite returns the VM if it has neither changed nor been locked.
func (r *call) loadForWrite() (*vm, error) {
	v, err := r.loadVM()
	if err != nil {
		return nil, err
	}
	if digest := r.args.str("digest"); digest != "" && digest != v.digest() {
		return nil, fail("checksum mismatch (file change by other user?)")
	}
	return v, v.checkLock()
}

func (r *call) checkWrite(changes config) (*vm, error) {
	v, err := r.loadForWrite()
	if err != nil {
		return nil, err
	}
	next := v.config.merged(v.pending).merged(changes)
	if changes["memory"]+changes["balloon"] != "" && atoi(next["balloon"]) > next.memoryMiB() {
		return nil, fail("balloon value too large (must be smaller than assigned memory)")
	}
	return v, r.checkTags(v.config["tags"], next["tags"])
}

// beginWrite makes the checks that precede the write. Only version 8 waits for the file lock to make them.
func (r *call) beginWrite() (config, error) {
	changes, err := r.requestedChanges()
	if err != nil {
		return nil, err
	}
	check := func() error {
		_, err := r.checkWrite(changes)
		return err
	}
	if r.cfg.Version == 8 {
		return changes, r.withLock(r.ctx, r.vmLock(r.here.name, r.vmid), check)
	}
	return changes, check()
}

func (r *call) write(changes config) error {
	v, err := r.checkWrite(changes)
	if err != nil {
		return err
	}
	return r.apply(v, changes)
}

// apply writes key by key, so a failure leaves the earlier keys written.
func (c *Cluster) apply(v *vm, changes config) (err error) {
	for _, key := range changes.keys() {
		value := changes[key]
		for _, d := range (config{key: value}).disks() {
			if value, err = c.provide(d, v.id, v.node); err != nil {
				return err
			}
		}
		if netKey.MatchString(key) && !strings.Contains(value, ":") {
			value = withNewMAC(value)
		}
		delete(v.pending, key)
		switch {
		case v.running && slices.Contains(coldKeys, key) && value != v.config[key]:
			if v.pending == nil {
				v.pending = config{}
			}
			v.pending[key] = value
		case value == "":
			delete(v.config, key)
		default:
			v.config[key] = value
		}
	}
	return nil
}

func (r *call) putConfig() (any, error) {
	changes, err := r.beginWrite()
	if err != nil {
		return nil, err
	}
	return nil, r.withLock(r.ctx, r.vmLock(r.here.name, r.vmid), func() error { return r.write(changes) })
}

func (r *call) postConfig() (any, error) {
	changes, err := r.beginWrite()
	if err != nil {
		return nil, err
	}
	t := r.forkLocked("qmconfig", func(t *task) error {
		t.logf("update VM %d: -%s", t.vmid, strings.Join(changes.keys(), " -"))
		if err := t.work(0); err != nil {
			return err
		}
		return t.write(changes)
	})
	ctx, cancel := context.WithTimeout(r.ctx, time.Duration(r.args.int("background_delay"))*time.Second)
	defer cancel()
	switch {
	case r.await(ctx, t.done) != nil:
		return t.upid, nil
	case t.exit == "OK" || strings.HasPrefix(t.exit, "WARNINGS: "):
		return nil, nil
	}
	return nil, fail("failed to update VM %d: %s", r.vmid, t.exit)
}

func (r *call) resize() (any, error) {
	if err := r.refuseSkiplock(); err != nil {
		return nil, err
	}
	return r.forkLocked("resize", (*task).runResize).upid, nil
}

func (t *task) runResize() error {
	v, err := t.loadForWrite()
	if err != nil {
		return err
	}
	key := t.args.str("disk")
	found := config{key: v.config[key]}.disks()
	if v.config[key] == "" {
		return fail("disk '%s' does not exist", key)
	}
	if len(found) == 0 || property(v.config[key], "media") == "cdrom" {
		return fail("you can't resize a cdrom")
	}
	d := found[0]
	if err := t.require("/storage/"+d.storage, "Datastore.AllocateSpace"); err != nil {
		return err
	}
	volume := t.volumeOf(d, v.node)
	if volume == nil {
		return fail("Could not determine current size of volume '%s'", d.volume)
	}
	amount, relative := strings.CutPrefix(t.args.str("size"), "+")
	size := parseSize(amount)
	if relative {
		size += volume.Bytes
	}
	if size < volume.Bytes {
		return fail("shrinking disks is not supported")
	}
	if err := t.work(t.lat.Allocate); err != nil {
		return err
	}
	volume.Bytes = size
	v.config[key] = d.on(volume)
	return nil
}
