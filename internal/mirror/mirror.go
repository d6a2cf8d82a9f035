// Package mirror keeps a copy of a provider's machines, at the cost of their changes.
package mirror

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"drover/api/capacity"
)

// A cursor does not tell of withdrawn machines, so the whole list is read this often.
const rereadEvery = 10 * time.Second

// Fleet is not safe for concurrent use.
type Fleet struct {
	Client   capacity.CapacityProviderClient
	machines map[string]*capacity.Machine
	cursor   []byte
	readAt   time.Time
}

// Refresh returns the machines that are new or in another state, by id. A withdrawn one has no state.
func (f *Fleet) Refresh(ctx context.Context) (changed []*capacity.Machine, err error) {
	whole := f.cursor == nil || time.Since(f.readAt) > rereadEvery
	filter := &capacity.ListFilter{}
	if !whole {
		filter.SinceRevision = f.cursor
	}
	f.cursor = nil // after an error, it may be another process that answers
	list, err := f.Client.List(ctx, filter)
	if err != nil {
		return nil, err
	}
	// A new id means a healed slot or a restart, so that an old id has probably gone.
	if !whole && slices.ContainsFunc(list.GetMachines(), func(m *capacity.Machine) bool { return f.machines[m.GetId()] == nil }) {
		return f.Refresh(ctx)
	}
	before := f.machines
	if f.cursor = list.GetRevision(); whole {
		f.machines, f.readAt = make(map[string]*capacity.Machine, len(list.GetMachines())), time.Now()
	}
	for _, m := range list.GetMachines() {
		if before[m.GetId()].GetState() != m.GetState() {
			changed = append(changed, m)
		}
		f.machines[m.GetId()] = m
	}
	for id, m := range before {
		if f.machines[id] == nil {
			changed = append(changed, &capacity.Machine{Id: id, Zone: m.GetZone(), InstanceType: m.GetInstanceType()})
		}
	}
	slices.SortFunc(changed, byID)
	return changed, nil
}

// Machines are sorted by id.
func (f *Fleet) Machines() []*capacity.Machine {
	return slices.SortedFunc(maps.Values(f.machines), byID)
}

// byID puts slot 1000 after slot 999.
func byID(a, b *capacity.Machine) int {
	offeringA, slotA := path.Split(a.GetId())
	offeringB, slotB := path.Split(b.GetId())
	digits := func(slot string) int { return len(slot) - len(strings.TrimLeft(slot, "0123456789")) }
	return cmp.Or(strings.Compare(offeringA, offeringB), digits(slotA)-digits(slotB), strings.Compare(slotA, slotB))
}

// StateName is a state as people write it, such as IDLE.
func StateName(state capacity.MachineState) string {
	if state == capacity.MachineState_MACHINE_STATE_UNSPECIFIED {
		return "WITHDRAWN"
	}
	return strings.TrimPrefix(state.String(), "MACHINE_STATE_")
}

// States are the names of all states, in the order of a machine's life.
func States() (names []string) {
	for state := capacity.MachineState_MACHINE_STATE_SPECULATIVE; state <= capacity.MachineState_MACHINE_STATE_FAILED; state++ {
		names = append(names, StateName(state))
	}
	return names
}
