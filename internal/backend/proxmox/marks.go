package proxmox

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"drover/internal/provider"
)

const (
	fleetTag    = "bigfleet"
	fleetPrefix = "bigfleet-"

	maxNameLength = 63
	// A description holds 8192 characters. A cluster id that takes more than this is left out of it.
	maxClusterLength = 1024

	recordFormat = 1
)

var (
	ownerLine  = regexp.MustCompile(`BigFleet managed VM\. machine_id=(.+?) operation_id=(\S*)`)
	recordLine = regexp.MustCompile(`(?m)^drover: (.*)$`)
	// A label may hold slashes, so the four parts after it are what is counted.
	machineIDForm = regexp.MustCompile(`^(.+)/[^/]+/[^/]+/[^/]+/[^/]+$`)
	notInName     = regexp.MustCompile(`[^A-Za-z0-9-]`)
	notInTag      = regexp.MustCompile(`[^a-z0-9_-]`)
)

type state string

const (
	stateCreating state = "creating"
	stateFree     state = "free"
	stateAssigned state = "assigned"
)

var standings = map[state]provider.Standing{stateCreating: provider.Unfinished, stateFree: provider.Free, stateAssigned: provider.Assigned}

// marker is what a VM's description says about it.
type marker struct {
	machineID, createdBy string

	// The rest is Drover's own line. format is zero on a VM without one.
	format int
	// vmid tells the VM from a copy of it, which inherits the description.
	vmid    int
	state   state
	cluster string
	// adopted says that BigFleet's own provider made the VM.
	adopted bool
}

func parseMarker(description string) marker {
	var m marker
	if match := ownerLine.FindStringSubmatch(description); match != nil {
		m.machineID, m.createdBy = match[1], match[2]
	}
	match := recordLine.FindStringSubmatch(description)
	if match == nil {
		m.adopted = true
		return m
	}
	// A field that was mangled by hand is missing, which never makes a VM free.
	fields, _ := url.ParseQuery(strings.Join(strings.Fields(match[1]), "&"))
	m.format, _ = strconv.Atoi(fields.Get("format"))
	m.vmid, _ = strconv.Atoi(fields.Get("vmid"))
	m.adopted = fields.Has("adopted")
	if m.format == recordFormat {
		m.state, m.cluster = state(fields.Get("state")), fields.Get("cluster")
	}
	return m
}

func ownerText(owner provider.VM) string {
	return fmt.Sprintf("BigFleet managed VM. machine_id=%s operation_id=%s", owner.MachineID, owner.CreatedBy)
}

func newDescription(owner provider.VM, vmid int) string {
	return marker{vmid: vmid, state: stateCreating}.writeInto(ownerText(owner))
}

// writeInto sets Drover's line, and keeps whatever else people wrote.
func (m marker) writeInto(description string) string {
	line := fmt.Sprintf("drover: format=%d vmid=%d state=%s", recordFormat, m.vmid, m.state)
	if cluster := url.QueryEscape(m.cluster); cluster != "" && len(cluster) <= maxClusterLength {
		line += " cluster=" + cluster
	}
	if m.adopted {
		line += " adopted=1"
	}
	if recordLine.MatchString(description) {
		return recordLine.ReplaceAllLiteralString(description, line)
	}
	return strings.TrimSpace(description) + "\n\n" + line
}

// describes reports whether the marker was written for this VMID.
func (m marker) describes(vmid int) bool {
	return m.machineID != "" && (m.vmid == 0 || m.vmid == vmid)
}

func (m marker) belongsTo(owner provider.VM, vmid int) bool {
	return m.describes(vmid) && m.machineID == owner.MachineID && (m.createdBy == owner.CreatedBy || m.adopted && owner.CreatedBy == "")
}

func (m marker) hasLabel(label string) bool {
	match := machineIDForm.FindStringSubmatch(m.machineID)
	return match != nil && match[1] == label
}

// vmName becomes the guest's host name, and so the node's name. When it is cut, a hash stands in for the lost part.
func vmName(instanceType, machineID string) string {
	name := strings.Trim(notInName.ReplaceAllString(fleetPrefix+instanceType+"-"+machineID, "-"), "-")
	if len(name) <= maxNameLength {
		return name
	}
	sum := sha256.Sum256([]byte(machineID))
	index := name[max(strings.LastIndex(name, "-")+1, len(name)-10):]
	tail := fmt.Sprintf("-%x-%s", sum[:4], index)
	return strings.TrimRight(name[:maxNameLength-len(tail)], "-") + tail
}

func machineTag(machineID string) string {
	return fleetPrefix + notInTag.ReplaceAllString(strings.ToLower(machineID), "-")
}

// withFleetTags adds whichever of the two tags is missing.
func withFleetTags(tags []string, machineID string) []string {
	tags = slices.Clone(tags)
	for _, tag := range []string{fleetTag, machineTag(machineID)} {
		if !slices.Contains(tags, tag) {
			tags = append(tags, tag)
		}
	}
	return tags
}
