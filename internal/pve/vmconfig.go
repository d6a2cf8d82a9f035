package pve

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	diskKey = regexp.MustCompile(`^(scsi|virtio|sata|ide|efidisk|tpmstate)\d+$`)
	nicKey  = regexp.MustCompile(`^net\d+$`)
)

// VMConfig is a VM's configuration.
type VMConfig struct {
	Digest, Description, Lock string
	Tags                      []string
	Template, Protected       bool
	AgentEnabled              bool
	// VCPUs and BalloonMiB are zero unless set.
	Sockets, Cores, VCPUs int
	MemoryMiB, BalloonMiB int

	keys map[string]string
}

// UnmarshalJSON reads every value as text, because which keys are numbers differs between versions.
func (c *VMConfig) UnmarshalJSON(data []byte) error {
	var raw map[string]json.RawMessage
	if err := json.Unmarshal(data, &raw); err != nil {
		return err
	}
	keys := make(map[string]string, len(raw))
	for key, value := range raw {
		var text string
		if json.Unmarshal(value, &text) != nil {
			text = string(value)
		}
		keys[key] = text
	}
	number := func(text string, fallback int) int {
		if n, err := strconv.Atoi(text); err == nil {
			return n
		}
		return fallback
	}
	isOn := func(text string) bool {
		return slices.Contains([]string{"1", "on", "yes", "true"}, strings.ToLower(text))
	}
	*c = VMConfig{
		Digest:       keys["digest"],
		Description:  keys["description"],
		Lock:         keys["lock"],
		Tags:         SplitTags(keys["tags"]),
		Template:     isOn(keys["template"]),
		Protected:    isOn(keys["protection"]),
		AgentEnabled: isOn(properties(keys["agent"], "enabled")["enabled"]),
		Sockets:      number(keys["sockets"], 1),
		Cores:        number(keys["cores"], 1),
		VCPUs:        number(keys["vcpus"], 0),
		MemoryMiB:    number(properties(keys["memory"], "current")["current"], 512),
		BalloonMiB:   number(keys["balloon"], 0),
		keys:         keys,
	}
	return nil
}

// properties reads "value,key=value,...", where a value without a key belongs to the default one.
func properties(text, defaultKey string) map[string]string {
	values := map[string]string{}
	for part := range strings.SplitSeq(text, ",") {
		if key, value, ok := strings.Cut(part, "="); ok {
			values[key] = value
		} else {
			values[defaultKey] = part
		}
	}
	return values
}

// SplitTags reads a list of tags.
func SplitTags(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ';' || r == ',' || r == ' ' })
}

// Disk is a volume that a clone gets its own copy of.
type Disk struct {
	Key, Storage string
	Bytes        int64
	CloudInit    bool
}

// Disks lists the VM's volumes, without CD images.
func (c VMConfig) Disks() []Disk {
	var disks []Disk
	for _, key := range slices.Sorted(maps.Keys(c.keys)) {
		if !diskKey.MatchString(key) {
			continue
		}
		drive := properties(c.keys[key], "file")
		storage, volume, managed := strings.Cut(drive["file"], ":")
		cloudInit := strings.Contains(volume, "-cloudinit")
		if managed && (drive["media"] != "cdrom" || cloudInit) {
			disks = append(disks, Disk{Key: key, Storage: storage, Bytes: parseSize(drive["size"]), CloudInit: cloudInit})
		}
	}
	return disks
}

// BootDisk is the first disk in the boot order.
func (c VMConfig) BootDisk() (Disk, bool) {
	order := strings.Split(properties(c.keys["boot"], "legacy")["order"], ";")
	disks := c.Disks()
	for _, key := range append(order, c.keys["bootdisk"], "scsi0", "virtio0", "sata0", "ide0") {
		if i := slices.IndexFunc(disks, func(d Disk) bool { return d.Key == key && !d.CloudInit }); i >= 0 {
			return disks[i], true
		}
	}
	return Disk{}, false
}

func parseSize(text string) int64 {
	digits := strings.TrimRight(text, "KMGT")
	size, _ := strconv.ParseFloat(digits, 64)
	if unit := text[len(digits):]; unit != "" {
		size *= float64(int64(1) << (10 * (1 + strings.IndexByte("KMGT", unit[0]))))
	}
	return int64(size)
}

// NIC is a network interface. VLAN is empty if it is untagged.
type NIC struct{ Bridge, VLAN string }

// NICs lists the interfaces that are on a bridge.
func (c VMConfig) NICs() []NIC {
	var nics []NIC
	for _, key := range slices.Sorted(maps.Keys(c.keys)) {
		if nic := properties(c.keys[key], "model"); nicKey.MatchString(key) && nic["bridge"] != "" {
			nics = append(nics, NIC{Bridge: nic["bridge"], VLAN: nic["tag"]})
		}
	}
	return nics
}
