package host

// VMRequest creates a VM and powers it on.
type VMRequest struct {
	Name       string            `json:"name"`
	Memory     int               `json:"memory,omitempty" doc:"In MiB; 512 by default."`
	CPUs       int               `json:"cpus,omitempty" doc:"1 by default."`
	UEFI       bool              `json:"uefi,omitempty"`
	Interfaces []Interface       `json:"interfaces"`
	Storage    []Disk            `json:"storage"`
	Metadata   Metadata          `json:"metadata,omitzero" required:"false"`
	Labels     map[string]string `json:"labels,omitempty" doc:"The caller's own notes."`
	Warm       *bool             `json:"warm,omitempty" doc:"By default a warm image that fits is used if it is ready. True also waits for one that is being made; false boots cold."`
}

// Interface is a NIC. Exactly one of a VM's is primary, and gets the default route.
type Interface struct {
	Subnet         string   `json:"subnet"`
	IP             string   `json:"ip,omitempty" doc:"Allocated if omitted."`
	Primary        bool     `json:"primary" required:"false"`
	MAC            string   `json:"mac,omitempty" doc:"Allocated if omitted."`
	AllowedSources []string `json:"allowed_sources,omitempty" doc:"Further ranges that the guest may send from, such as its pods'."`
	SecurityGroups []string `json:"security_groups,omitempty" doc:"With any, only the connections that one of them allows pass."`
	Tap            string   `json:"tap,omitempty" readOnly:"true" doc:"Its link in the VPC's namespace."`
}

// Disk is the caller's own file (Path), a copy-on-write disk of an image (Image), or a blank one (SizeGiB alone).
// The last two are deleted with the VM.
type Disk struct {
	Dev     string `json:"dev" example:"vda" doc:"vdX for virtio, sdX for SCSI."`
	Path    string `json:"path,omitempty"`
	Image   string `json:"image,omitempty"`
	SizeGiB int    `json:"size_gib,omitempty"`
}

// Metadata is what cloud-init gets. The agent never shows it again.
type Metadata struct {
	Password   string  `json:"password,omitempty" doc:"A crypt hash, never clear text."`
	SSHKey     string  `json:"sshkey,omitempty"`
	UserData   *string `json:"user_data,omitempty" doc:"Base64. Absent gives the built-in document, and empty an empty one."`
	InstanceID string  `json:"instance_id,omitempty" doc:"By default unique to this creation, so that cloud-init runs again on a used disk."`
}

// VMChange alters a VM. What it leaves out stays.
type VMChange struct {
	Labels         *map[string]string  `json:"labels,omitempty"`
	SecurityGroups map[string][]string `json:"security_groups,omitempty" doc:"New lists for some interfaces, by their ip."`
}

// VM is a VM as the agent reports it.
type VM struct {
	Status
	MetadataPort string            `json:"metadata_port"`
	Memory       int               `json:"memory"`
	CPUs         int               `json:"cpus"`
	UEFI         bool              `json:"uefi"`
	Interfaces   []Interface       `json:"interfaces"`
	Storage      []Disk            `json:"storage"`
	InstanceID   string            `json:"instance_id"`
	WarmImage    string            `json:"warm_image,omitempty" doc:"What it was restored from, or is being."`
	ColdBecause  string            `json:"cold_because,omitempty" doc:"Why it was not restored from a warm image."`
	Labels       map[string]string `json:"labels,omitempty"`
}

// ExecRequest runs a program as root through the guest agent, with no shell.
type ExecRequest struct {
	Argv           []string `json:"argv"`
	Stdin          string   `json:"stdin,omitempty"`
	TimeoutSeconds int      `json:"timeout_seconds,omitempty" doc:"How long to wait; 60 by default. The program is not killed."`
}

// ExecResult is how a program ended. Bytes of output that are not UTF-8 are replaced.
type ExecResult struct {
	ExitCode  int    `json:"exit_code" doc:"128 plus the signal's number if one killed it."`
	Stdout    string `json:"stdout"`
	Stderr    string `json:"stderr"`
	Truncated bool   `json:"truncated,omitempty"`
}
