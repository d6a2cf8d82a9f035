// Package provider keeps the machines that BigFleet sees, and moves them between states by way of a Backend.
package provider

import "time"

// State is where a machine stands in its life.
type State string

const (
	// unlisted is a record that holds only fence marks, for an id that is not on offer.
	unlisted    State = ""
	Speculative State = "speculative"
	Creating    State = "creating"
	Idle        State = "idle"
	Configuring State = "configuring"
	Configured  State = "configured"
	Draining    State = "draining"
	Deleting    State = "deleting"
	Failed      State = "failed"
)

// States are all that a listed machine can have.
var States = []State{Speculative, Creating, Idle, Configuring, Configured, Draining, Deleting, Failed}

// Kind is one of the four transitions.
type Kind string

const (
	Create    Kind = "Create"
	Configure Kind = "Configure"
	Drain     Kind = "Drain"
	Delete    Kind = "Delete"
)

var paths = map[Kind]struct{ from, via, to State }{
	Create:    {Speculative, Creating, Idle},
	Configure: {Idle, Configuring, Configured},
	Drain:     {Configured, Draining, Idle},
	Delete:    {Idle, Deleting, Speculative},
}

// Machine is a slot of an offering, and its stored form. A published Machine never changes: copy it, then save the copy.
type Machine struct {
	ID      string   `json:"-"`
	State   State    `json:"state,omitempty"`
	Profile *Profile `json:"-"`
	// Ref names the VM from the end of Create to the end of Delete. CreatedBy is set from the start of Create.
	Ref       string            `json:"ref,omitempty"`
	CreatedBy string            `json:"created_by,omitempty"`
	Cluster   string            `json:"cluster,omitempty"`
	Metadata  map[string]string `json:"metadata,omitempty"`
	LastError string            `json:"last_error,omitempty"`
	Failure   Failure           `json:"failure,omitzero"`
	// Strikes is how many of the slot's machines have failed in a row before this one.
	Strikes int `json:"strikes,omitempty"`
	// Last is the transition under way, or the one that brought the machine to rest.
	Last  Transition `json:"last,omitzero"`
	Marks []Token    `json:"marks,omitempty"`
}

// Transition is what was promised to the caller, and all that is needed to keep the promise after a restart.
type Transition struct {
	Kind     Kind          `json:"kind"`
	ID       string        `json:"id"`
	Started  time.Time     `json:"started,omitzero"`
	Deadline time.Time     `json:"deadline,omitzero"`
	Grace    time.Duration `json:"grace,omitempty"`
	Stage    Stage         `json:"stage,omitempty"`
	// Spare is the one that a Create is waiting for.
	Spare    string   `json:"spare,omitempty"`
	Progress Progress `json:"progress,omitzero"`
}

// Stage is a part of a transition that differs from its usual work.
type Stage string

const (
	// A Drain that re-images goes through these two after emptying the node.
	removingOldVM Stage = "removing_old_vm"
	cloningNewVM  Stage = "cloning_new_vm"
	// reportingLoss only lets time pass: BigFleet believes FAILED only of a machine that it has seen in a transition.
	reportingLoss Stage = "reporting_loss"
)

// Failure is what decides when a FAILED machine's slot is healed.
type Failure struct {
	At time.Time `json:"at"`
	// Vacant says that nothing can be running on the machine.
	Vacant bool `json:"vacant,omitempty"`
	// Recycle says that an operator has given the machine up.
	Recycle bool `json:"recycle,omitempty"`
}

// cloning says that the last transition was making a VM, and has not succeeded. That VM is in its Progress.
func (m *Machine) cloning() bool {
	return m.Last.Kind == Create && !m.Last.Started.IsZero() || m.Last.Stage == cloningNewVM
}

// mayServe says that the transition under way has to reckon with workloads on the machine.
func (m *Machine) mayServe() bool {
	return m.Last.Kind == Configure && m.Last.Progress != Progress{} || m.Last.Kind == Drain && m.Last.Stage == ""
}

func (m *Machine) moving() bool { return m.Last.Kind != "" && m.State == paths[m.Last.Kind].via }

// occupied says that the slot has a VM, or may have.
func (m *Machine) occupied() bool { return m.State != unlisted && m.State != Speculative }

// vm has no Ref while a VM is being made, even if the machine still shows that of the one it replaces.
func (m *Machine) vm() VM {
	if m.cloning() {
		return VM{MachineID: m.ID, CreatedBy: m.CreatedBy}
	}
	return VM{MachineID: m.ID, Ref: m.Ref, CreatedBy: m.CreatedBy}
}
