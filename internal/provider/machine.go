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
	Profile *Profile `json:"profile,omitempty"`
	// Ref names the VM from the end of Create to the end of Delete. CreatedBy is set from the start of Create.
	Ref       string            `json:"ref,omitempty"`
	CreatedBy string            `json:"created_by,omitempty"`
	Cluster   string            `json:"cluster,omitempty"`
	Metadata  map[string]string `json:"metadata,omitempty"`
	LastError string            `json:"last_error,omitempty"`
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
	Progress Progress      `json:"progress,omitzero"`
}

func (m *Machine) moving() bool { return m.Last.Kind != "" && m.State == paths[m.Last.Kind].via }

// occupied says that the slot has a VM, or may have.
func (m *Machine) occupied() bool { return m.State != unlisted && m.State != Speculative }

func (m *Machine) vm() VM { return VM{MachineID: m.ID, Ref: m.Ref, CreatedBy: m.CreatedBy} }
