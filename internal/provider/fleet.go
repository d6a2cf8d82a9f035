package provider

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
)

// fleet indexes the published machines by id and by the order in which they changed.
type fleet struct {
	// run tells this process's cursors from any other's. Revisions are not stored, so an old cursor gets a full list.
	run uint64
	// rotation is where the next capped search by state begins.
	rotation atomic.Uint64

	mu       sync.RWMutex
	entries  map[string]*entry
	revision uint64
	changes  []change // by rising revision
	byState  map[State]int
	bySlot   map[slotGroup]int
	free     map[slotGroup]int
	unlisted []string // oldest first
}

type entry struct {
	machine  *Machine
	revision uint64
}

// change is out of date once its entry has moved to a later revision.
type change struct {
	revision uint64
	entry    *entry
}

func (c change) outdated() bool { return c.entry.revision != c.revision }

// slotGroup is the machines that count against one offering.
type slotGroup struct{ instanceType, zone string }

func (p *Profile) group() slotGroup { return slotGroup{p.Type.Name, p.Zone} }

func newFleet() *fleet {
	return &fleet{run: rand.Uint64(), entries: map[string]*entry{}, byState: map[State]int{}, bySlot: map[slotGroup]int{}, free: map[slotGroup]int{}}
}

func (f *fleet) get(id string) *Machine {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if e := f.entries[id]; e != nil {
		return e.machine
	}
	return nil
}

// size is how many machines count against an offering.
func (f *fleet) size(offering *Offering) int {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.bySlot[offering.group()]
}

// occupied is how many of an offering's machines have a VM, or may have.
func (f *fleet) occupied(offering *Offering) int {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.bySlot[offering.group()] - f.free[offering.group()]
}

func (f *fleet) count(state State) int {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.byState[state]
}

// publish moves the revision only if callers can see a difference: fence marks and progress do not count.
func (f *fleet) publish(m *Machine) {
	f.mu.Lock()
	defer f.mu.Unlock()
	e, known := f.entries[m.ID]
	if !known {
		e = &entry{machine: &Machine{}}
		f.entries[m.ID] = e
	}
	old := e.machine
	e.machine = m
	if m.State == unlisted && (!known || old.State != unlisted) {
		f.unlisted = append(f.unlisted, m.ID)
	}
	if old.State == m.State && old.Ref == m.Ref {
		return
	}
	f.tally(old, -1)
	f.tally(m, +1)
	f.revision++
	e.revision = f.revision
	if m.State == unlisted {
		return
	}
	if len(f.changes) > 2*len(f.entries) {
		f.changes = slices.DeleteFunc(f.changes, change.outdated)
	}
	f.changes = append(f.changes, change{e.revision, e})
}

func (f *fleet) tally(m *Machine, delta int) {
	if m.State != unlisted {
		f.byState[m.State] += delta
		f.bySlot[m.Profile.group()] += delta
	}
	if m.State == Speculative {
		f.free[m.Profile.group()] += delta
	}
}

// remove drops an unlisted record.
func (f *fleet) remove(id string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.entries, id)
}

// recountUnlisted drops from the queue the ids that have been listed since.
func (f *fleet) recountUnlisted() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unlisted = slices.Clone(slices.DeleteFunc(f.unlisted, func(id string) bool { return f.entries[id].machine.State != unlisted }))
}

// surplusUnlisted gives up the oldest unlisted id, if there are too many.
func (f *fleet) surplusUnlisted() (id string, found bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.unlisted) <= maxUnlisted {
		return "", false
	}
	id, f.unlisted = f.unlisted[0], f.unlisted[1:]
	return id, true
}

func (f *fleet) latest() uint64 {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.revision
}

func (f *fleet) changedSince(id string, revision uint64) bool {
	f.mu.RLock()
	defer f.mu.RUnlock()
	e := f.entries[id]
	return e != nil && e.revision > revision
}
