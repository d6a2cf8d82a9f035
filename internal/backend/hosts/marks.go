package hosts

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"

	"drover/api/host"
	"drover/internal/provider"
)

const (
	labelFormat    = "drover.format"
	labelProvider  = "drover.provider"
	labelMachine   = "drover.machine"
	labelCreatedBy = "drover.created-by"
	// labelVM tells a VM from another that was given a copy of its labels.
	labelVM      = "drover.vm"
	labelState   = "drover.state"
	labelCluster = "drover.cluster"

	format = "1"
	// A longer cluster id is left out of the labels.
	maxClusterLength = 1024
)

type state string

const (
	stateCreating state = "creating"
	stateFree     state = "free"
	stateAssigned state = "assigned"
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
		labelVM: name, labelState: string(stateCreating),
	}
}

// ownerOf returns false for a VM that no provider has marked.
func ownerOf(zone string, vm host.VM) (provider.VM, bool) {
	owner := provider.VM{MachineID: vm.Labels[labelMachine], CreatedBy: vm.Labels[labelCreatedBy], Ref: zone + "/" + vm.Name}
	return owner, owner.MachineID != "" && owner.CreatedBy != "" && vm.Labels[labelVM] == vm.Name
}

// stateOf is empty for labels of another format, which never makes a VM free.
func stateOf(vm host.VM) state {
	if vm.Labels[labelFormat] != format {
		return ""
	}
	return state(vm.Labels[labelState])
}

func standingOf(vm host.VM) provider.Standing {
	switch state := stateOf(vm); {
	case state == stateAssigned:
		return provider.Assigned
	case state == stateFree && vm.State != host.Deleting && vm.State != host.Failed:
		return provider.Free
	case state == stateFree || state == stateCreating:
		return provider.Unfinished
	}
	return provider.Unmarked
}
