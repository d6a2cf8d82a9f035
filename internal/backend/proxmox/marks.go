package proxmox

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"drover/internal/backend"
	"drover/internal/provider"
)

const (
	fleetTag    = "bigfleet"
	fleetPrefix = "bigfleet-"

	maxNameLength        = 63
	maxDescriptionLength = 8192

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

// marker is what a VM's description says about it.
type marker struct {
	machineID, createdBy string

	// The rest is Drover's own line. format is zero on a VM without one.
	format int
	// vmid tells the VM from a copy of it, which inherits the description.
	vmid int
	backend.Use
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
		m.Use = backend.Use{State: backend.State(fields.Get("state")), Cluster: fields.Get("cluster"), Metadata: fields.Get("metadata")}
	}
	return m
}

func ownerText(owner provider.VM) string {
	return fmt.Sprintf("BigFleet managed VM. machine_id=%s operation_id=%s", owner.MachineID, owner.CreatedBy)
}

func newDescription(owner provider.VM, vmid int) string {
	return marker{vmid: vmid, Use: backend.Use{State: backend.Creating}}.writeInto(ownerText(owner))
}

// writeInto sets Drover's line, and keeps whatever else people wrote. If that leaves no room, the line has only the state.
func (m marker) writeInto(description string) string {
	written := strings.TrimSpace(description) + "\n\n" + m.line()
	if recordLine.MatchString(description) {
		written = recordLine.ReplaceAllLiteralString(description, m.line())
	}
	if bare := (backend.Use{State: m.State}); len(written) > maxDescriptionLength && m.Use != bare {
		m.Use = bare
		return m.writeInto(description)
	}
	return written
}

func (m marker) line() string {
	line := fmt.Sprintf("drover: format=%d vmid=%d state=%s", recordFormat, m.vmid, m.State)
	if m.Cluster != "" {
		line += " cluster=" + url.QueryEscape(m.Cluster)
	}
	if m.Metadata != "" {
		line += " metadata=" + m.Metadata
	}
	if m.adopted {
		line += " adopted=1"
	}
	return line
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
