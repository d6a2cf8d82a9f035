package dhcp

import (
	"sync"
	"sync/atomic"
)

// Table holds the state of one subnet. Readers never wait for a change to be saved.
type Table struct {
	commit   func(State) error
	changing sync.Mutex
	state    atomic.Pointer[State]
}

// NewTable returns an empty table. A change takes effect only if commit accepts the new state.
func NewTable(commit func(State) error) *Table {
	t := &Table{commit: commit}
	t.state.Store(&State{Hosts: []Host{}})
	return t
}

// State must not be modified.
func (t *Table) State() State { return *t.state.Load() }

// Replace swaps everything at once, for a state from NewState.
func (t *Table) Replace(state State) error {
	return t.change(func(State) State { return state })
}

// Recommit commits the present state again, for when what was made from it may have been lost.
func (t *Table) Recommit() error {
	return t.change(func(s State) State { return s })
}

func (t *Table) change(edit func(State) State) error {
	t.changing.Lock()
	defer t.changing.Unlock()
	next := edit(t.State())
	if err := t.commit(next); err != nil {
		return err
	}
	t.state.Store(&next)
	return nil
}
