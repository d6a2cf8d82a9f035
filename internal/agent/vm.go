package agent

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"drover/api/host"
	"drover/internal/agent/network"
	"drover/internal/agent/services"
	"drover/internal/host/image"
)

type vmSpec struct {
	VPC        string            `json:"vpc"`
	MemoryMiB  int               `json:"memory_mib"`
	CPUs       int               `json:"cpus"`
	UEFI       bool              `json:"uefi,omitempty"`
	NICs       []nicSpec         `json:"nics"`
	Disks      []diskSpec        `json:"disks"`
	InstanceID string            `json:"instance_id"`
	Labels     map[string]string `json:"labels,omitempty"`
	Boot       bootSpec          `json:"boot,omitzero"`
	// SealedSecrets is a guestSecrets.
	SealedSecrets []byte `json:"sealed_secrets"`

	// Off is the wanted power. A VM that is stopping without it is rebooting.
	Off bool `json:"off,omitempty"`
}

type nicSpec struct {
	ID             string         `json:"id"`
	Subnet         string         `json:"subnet"`
	SubnetID       string         `json:"subnet_id"`
	MTU            int            `json:"mtu"`
	IP             netip.Addr     `json:"ip"`
	MAC            string         `json:"mac"`
	Primary        bool           `json:"primary,omitempty"`
	AllowedSources []netip.Prefix `json:"allowed_sources,omitempty"`
	Groups         []string       `json:"groups,omitempty"`
}

// diskSpec is the user's file if it has Own, and otherwise one that the agent makes and removes.
type diskSpec struct {
	Dev     string      `json:"dev"`
	Path    string      `json:"path,omitempty"`
	Own     *image.Info `json:"own,omitempty"`
	Image   string      `json:"image,omitempty"`
	ImageID string      `json:"image_id,omitempty"`
	SizeGiB int         `json:"size_gib,omitempty"`
}

type guestSecrets struct {
	// UserData is null if none was given.
	UserData     []byte `json:"user_data"`
	SSHKey       string `json:"ssh_key,omitempty"`
	PasswordHash string `json:"password_hash,omitempty"`
}

type vmTable = table[vmSpec, host.VM]

func (nic nicSpec) hardwareAddr() net.HardwareAddr {
	mac, _ := net.ParseMAC(nic.MAC) // checked when it was stored
	return mac
}

func (spec vmSpec) maySendFrom(cidr netip.Prefix) bool {
	return slices.ContainsFunc(spec.NICs, func(nic nicSpec) bool { return slices.ContainsFunc(nic.AllowedSources, cidr.Overlaps) })
}

func portsOf(r *record[vmSpec]) []network.Port {
	var ports []network.Port
	for _, nic := range r.Spec.NICs {
		ports = append(ports, network.Port{
			ID: nic.ID, VM: r.Name, SubnetID: nic.SubnetID, MAC: nic.hardwareAddr(), IP: nic.IP, AllowedSources: nic.AllowedSources, Groups: nic.Groups,
		})
	}
	return ports
}

func (a *Agent) guestOf(r *record[vmSpec]) (services.Guest, error) {
	var secrets guestSecrets
	plain, err := a.sealer.Unseal(r.Spec.SealedSecrets, r.ID)
	if err == nil {
		err = json.Unmarshal(plain, &secrets)
	}
	if err != nil {
		return services.Guest{}, fmt.Errorf("read the stored metadata: %w", err)
	}
	guest := services.Guest{
		Name: r.Name, InstanceID: r.Spec.InstanceID,
		UserData: secrets.UserData, SSHKey: secrets.SSHKey, PasswordHash: secrets.PasswordHash,
	}
	for _, nic := range r.Spec.NICs {
		guest.NICs = append(guest.NICs, services.NIC{SubnetID: nic.SubnetID, MAC: nic.hardwareAddr(), IP: nic.IP, Primary: nic.Primary})
	}
	return guest, nil
}

func (d *vmDriver) View(r *record[vmSpec]) host.VM {
	spec := r.Spec
	view := host.VM{
		Status: r.status(), MetadataPort: "80", Memory: spec.MemoryMiB, CPUs: spec.CPUs, UEFI: spec.UEFI,
		InstanceID: spec.InstanceID, Labels: spec.Labels, WarmImage: spec.Boot.Warm, ColdBecause: spec.Boot.ColdBecause,
	}
	for i, port := range portsOf(r) {
		nic := spec.NICs[i]
		view.Interfaces = append(view.Interfaces, host.Interface{
			Subnet: nic.Subnet, IP: nic.IP.String(), Primary: nic.Primary, MAC: nic.MAC, AllowedSources: texts(nic.AllowedSources),
			SecurityGroups: nic.Groups, Tap: port.Tap(),
		})
	}
	for _, disk := range spec.Disks {
		view.Storage = append(view.Storage, host.Disk{Dev: disk.Dev, Path: disk.Path, Image: disk.Image, SizeGiB: disk.SizeGiB})
	}
	return view
}
