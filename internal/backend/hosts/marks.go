package hosts

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"strings"

	"drover/api/host"
	"drover/internal/backend"
	"drover/internal/provider"
)

const (
	labelFormat    = "drover.format"
	labelProvider  = "drover.provider"
	labelMachine   = "drover.machine"
	labelCreatedBy = "drover.created-by"
	// labelVM tells a VM from another that was given a copy of its labels.
	labelVM       = "drover.vm"
	labelState    = "drover.state"
	labelCluster  = "drover.cluster"
	labelMetadata = "drover.metadata"

	format = "1"
)

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// vmName becomes the guest's host name, and so the node's. It ends in the id of the VPC that the VM is made in:
// only an agent that still has that VPC has the database that held the VM, and can say that it is gone.
func vmName(op *provider.Operation, vpcID string) string {
	kind := notInName.ReplaceAllString(strings.ToLower("drover-"+op.Type.Name), "-")
	unique := sha256.Sum256([]byte(op.VM.MachineID + "\x00" + op.VM.CreatedBy))
	return fmt.Sprintf("%s-%x-%s", strings.TrimRight(kind[:min(len(kind), 32)], "-"), unique[:6], vpcID)
}

func vpcIDIn(vmName string) string { return vmName[strings.LastIndex(vmName, "-")+1:] }

func newLabels(label, name string, owner provider.VM) map[string]string {
	return map[string]string{
		labelFormat: format, labelProvider: label, labelMachine: owner.MachineID, labelCreatedBy: owner.CreatedBy,
		labelVM: name, labelState: string(backend.Creating),
	}
}

// ownerOf returns false for a VM that no provider has marked.
func ownerOf(zone string, vm host.VM) (provider.VM, bool) {
	owner := provider.VM{MachineID: vm.Labels[labelMachine], CreatedBy: vm.Labels[labelCreatedBy], Ref: zone + "/" + vm.Name}
	return owner, owner.MachineID != "" && owner.CreatedBy != "" && vm.Labels[labelVM] == vm.Name
}

// useOf is empty for labels of another format, which never makes a VM free.
func useOf(vm host.VM) backend.Use {
	if vm.Labels[labelFormat] != format {
		return backend.Use{}
	}
	return backend.Use{State: backend.State(vm.Labels[labelState]), Cluster: vm.Labels[labelCluster], Metadata: vm.Labels[labelMetadata]}
}

// withUse keeps the labels that others have added.
func withUse(labels map[string]string, use backend.Use) map[string]string {
	labels = maps.Clone(labels)
	for key, value := range map[string]string{labelState: string(use.State), labelCluster: use.Cluster, labelMetadata: use.Metadata} {
		if labels[key] = value; value == "" {
			delete(labels, key)
		}
	}
	return labels
}

// describe never offers a broken VM as free.
func describe(owner provider.VM, vm host.VM) provider.FoundVM {
	found := useOf(vm).Found(owner)
	if found.Standing == provider.Free && (vm.State == host.Deleting || vm.State == host.Failed) {
		found.Standing = provider.Unfinished
	}
	return found
}
