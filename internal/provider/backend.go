package provider

import (
	"context"
	"time"
)

// Backend runs the VMs behind the machines.
//
// The provider calls one method at a time for a machine, and after a restart calls the interrupted one again with
// the same Operation, so every method looks before it acts. A method retries what is transient until its context
// ends, then says what it was waiting for. An ended context may only mean that the provider is shutting down:
// it is never a reason to undo anything. Any error makes the machine FAILED and becomes its last_error.
type Backend interface {
	// CloneVM makes the machine's VM, starts it and waits until it runs commands.
	// It saves Progress.Ref before that VM can exist, and again if the VM ends up elsewhere.
	CloneVM(ctx context.Context, op *Operation) error
	// Claim changes the machine id in the marker of op.VM from that of a spare to op.VM.MachineID.
	Claim(ctx context.Context, op *Operation, spareID string) error
	// DeleteVM returns nil only once the VM is known to be gone. It also clears up after a failed CloneVM,
	// in which case op.Progress is what that call last saved.
	DeleteVM(ctx context.Context, op *Operation) error
	// EnsureRunning powers a stopped VM on, and waits until it runs commands.
	EnsureRunning(ctx context.Context, op *Operation) error
	// Configure runs op.Blob in the guest, once, and waits until the node is ready.
	Configure(ctx context.Context, op *Operation) error
	// Drain moves the workloads off the node.
	Drain(ctx context.Context, op *Operation) error
	// Vacant says that a VM of doubtful use, as after a failed Configure, is gone,
	// or provably runs no workloads and never will.
	Vacant(ctx context.Context, op *Operation) (bool, error)
	// DescribeManaged compares the provider's VMs with what exists. It changes nothing.
	DescribeManaged(ctx context.Context, known []VM) (Inventory, error)
}

// VM identifies the VM of a machine.
type VM struct {
	MachineID string
	// Ref is "<zone>/<backend's name for the VM>", as last seen. A VM may have moved to another zone since.
	Ref string
	// CreatedBy is the id of the operation that made the VM. With MachineID it is the ownership marker.
	// It is empty for an imported machine, and then stands for any operation of BigFleet's own provider.
	CreatedBy string
}

// InstanceType is a size of VM and what it is made from.
type InstanceType struct {
	Name      string `json:"name"`
	VCPU      int    `json:"vcpu"`
	MemoryMiB int    `json:"memory_mib"`
	// DiskGiB grows the boot disk. Zero keeps the template's size.
	DiskGiB int `json:"disk_gib,omitempty"`
	// TemplateVMID is the Proxmox template, except in the zones that TemplateByZone names.
	TemplateVMID   int            `json:"template_vmid,omitempty"`
	TemplateByZone map[string]int `json:"template_by_zone,omitempty"`
	// Image is what the hosts backend boots.
	Image string `json:"image,omitempty"`
}

// Operation is one transition of one machine, as a backend sees it.
type Operation struct {
	// ID is unique for all time, and made of lower-case letters, digits and dashes.
	ID string
	// VM has no Ref during CloneVM, where CreatedBy equals ID.
	VM   VM
	Type InstanceType
	Zone string

	// Cluster and Metadata are set for Configure and Drain, Blob for Configure, and Grace for Drain.
	Cluster  string
	Metadata map[string]string
	Blob     []byte
	Grace    time.Duration

	// Progress is what Save last stored.
	Progress Progress
	// Persist makes progress durable. Backends call Save.
	Persist func(Progress) error
}

// Progress is what a backend must remember to resume an operation.
type Progress struct {
	// Ref is the VM that CloneVM is making.
	Ref string `json:"ref,omitempty"`
	// Task is the backend's handle on work that outlives the provider, such as a clone.
	Task string `json:"task,omitempty"`
	// Boot is the guest's boot id when the bootstrap hook was about to start.
	Boot string `json:"boot,omitempty"`
	// HookDone says that the hook succeeded.
	HookDone bool `json:"hook_done,omitempty"`
	// Drained says that the pods are gone, and only leaving the cluster remains.
	Drained bool `json:"drained,omitempty"`
}

// Save makes progress durable. After an error, the step that depended on it must not be taken.
func (op *Operation) Save(progress Progress) error {
	if err := op.Persist(progress); err != nil {
		return err
	}
	op.Progress = progress
	return nil
}

// Inventory is how reality differs from the known VMs. One that cannot be seen, say on a dead host, is in no list.
type Inventory struct {
	// Moved are known VMs with their new Ref.
	Moved []VM
	// Gone are known VMs that provably no longer exist.
	Gone []VM
	// Unknown are VMs, running or not, that bear this provider's marker and were not among the known ones.
	Unknown []FoundVM
}

// FoundVM is a VM that the provider has no record of.
type FoundVM struct {
	VM
	Standing Standing
	// Cluster and Metadata are those of its assignment, if the VM says.
	Cluster  string
	Metadata map[string]string
}

// Standing is what a VM's marks say of its use.
type Standing int

const (
	// Unmarked says nothing: BigFleet's own provider made the VM, or its marks cannot be read.
	Unmarked Standing = iota
	// Unfinished has not come to the end of CloneVM, and so was never configured.
	Unfinished
	// Free is complete, and was never configured or has been drained since.
	Free
	// Assigned has been given to a cluster.
	Assigned
)
