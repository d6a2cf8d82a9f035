// Package host is the wire types of drover-agent's REST API, and a client for it.
package host

import "time"

// State is where a resource stands.
type State string

const (
	Creating State = "creating"
	Running  State = "running"
	// Failed is "error" on the wire.
	Failed   State = "error"
	Deleting State = "deleting"
	// Deleted can be waited for, and is never seen: the resource is then not found.
	Deleted State = "deleted"
	// Only a VM has these three.
	Stopping State = "stopping"
	Stopped  State = "stopped"
	Starting State = "starting"
)

// Status is what every resource reports.
type Status struct {
	Name       string   `json:"name"`
	ID         string   `json:"id" doc:"Differs each time the name is created."`
	State      State    `json:"state" enum:"creating,running,error,deleting,stopping,stopped,starting"`
	Error      string   `json:"error,omitempty" doc:"Why the state is error."`
	Drift      []string `json:"drift,omitempty" doc:"How the host now differs from the record."`
	LastRepair *Repair  `json:"last_repair,omitempty"`
}

// Repair is drift that the watchdog has put right since the agent started.
type Repair struct {
	At    time.Time `json:"at"`
	Drift []string  `json:"drift"`
}

// Error is the body of every reply that is not a success.
type Error struct {
	Status  int    `json:"-"`
	Message string `json:"error"`
	Code    Code   `json:"code,omitempty" doc:"Set where a program may need to tell causes apart."`
}

func (e *Error) Error() string { return e.Message }

// GetStatus is the HTTP status.
func (e *Error) GetStatus() int { return e.Status }

// Code tells apart causes that share an HTTP status.
type Code string

const (
	// CodeNotFound shows that a 404 comes from the agent, about the resource, and not from a proxy or a wrong URL.
	CodeNotFound     Code = "not_found"
	CodeNameTaken    Code = "name_taken"
	CodeAddressInUse Code = "address_in_use"
	CodeNoRoom       Code = "no_room"
	// CodeGuestRefused is an answer of the guest agent, such as for a missing program.
	CodeGuestRefused Code = "guest_refused"
)
