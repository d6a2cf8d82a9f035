package server

import (
	"slices"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"drover/api/capacity"
	"drover/internal/provider"
)

var wireStates = map[provider.State]capacity.MachineState{
	provider.Speculative: capacity.MachineState_MACHINE_STATE_SPECULATIVE,
	provider.Creating:    capacity.MachineState_MACHINE_STATE_CREATING,
	provider.Idle:        capacity.MachineState_MACHINE_STATE_IDLE,
	provider.Configuring: capacity.MachineState_MACHINE_STATE_CONFIGURING,
	provider.Configured:  capacity.MachineState_MACHINE_STATE_CONFIGURED,
	provider.Draining:    capacity.MachineState_MACHINE_STATE_DRAINING,
	provider.Deleting:    capacity.MachineState_MACHINE_STATE_DELETING,
	provider.Failed:      capacity.MachineState_MACHINE_STATE_FAILED,
}

// fromWireStates keeps a filter of nothing but unknown states from becoming no filter at all.
func fromWireStates(wanted []capacity.MachineState) []provider.State {
	if len(wanted) == 0 {
		return nil
	}
	states := []provider.State{"none"}
	for state, wire := range wireStates {
		if slices.Contains(wanted, wire) {
			states = append(states, state)
		}
	}
	return states
}

// encoder makes replies for the wire only. Encoding a profile's maps is most of the cost of a machine, so that is done
// once, and the bytes ride along as unknown fields, which protobuf writes out as they are.
type encoder struct {
	label    string
	profiles sync.Map // from *provider.Profile to its encoded fields
}

func (e *encoder) profile(profile *provider.Profile) []byte {
	if encoded, known := e.profiles.Load(profile); known {
		return encoded.([]byte)
	}
	wire := &capacity.Machine{
		InstanceType: profile.Type.Name,
		Zone:         profile.Zone,
		CapacityType: capacity.CapacityType_CAPACITY_TYPE_ON_DEMAND,
		PricePerHour: profile.PricePerHour,
		Labels:       profile.Labels,
		Allocatable:  &capacity.Resources{Resources: profile.Type.Allocatable()},
	}
	if len(profile.Resources) > 0 {
		wire.Resources = &capacity.Resources{Resources: profile.Resources}
	}
	encoded, _ := proto.Marshal(wire) // fails only on text that is not UTF-8, which the catalogue refuses
	e.profiles.Store(profile, encoded)
	return encoded
}

// fill overwrites every field that it ever sets, so that a message can be used again.
func (e *encoder) fill(wire *capacity.Machine, m *provider.Machine) *capacity.Machine {
	wire.Id, wire.State, wire.LastError = m.ID, wireStates[m.State], m.LastError
	wire.Cluster, wire.ShardMetadata, wire.Host = m.Cluster, m.Metadata, nil
	if m.Ref != "" {
		wire.Host = &capacity.HostRef{Provider: e.label, Ref: m.Ref}
	}
	wire.ProtoReflect().SetUnknown(e.profile(m.Profile))
	return wire
}

func (e *encoder) machine(m *provider.Machine) *capacity.Machine {
	return e.fill(&capacity.Machine{}, m)
}

// list encodes machine by machine, so that a large fleet costs one buffer and not a message for each.
func (e *encoder) list(machines []*provider.Machine, cursor []byte) (*capacity.MachineList, error) {
	const machinesField, usualBytes = 1, 192
	var (
		wire capacity.Machine
		one  []byte
		err  error
	)
	all := make([]byte, 0, len(machines)*usualBytes)
	for _, m := range machines {
		if one, err = (proto.MarshalOptions{}).MarshalAppend(one[:0], e.fill(&wire, m)); err != nil {
			return nil, err
		}
		all = protowire.AppendBytes(protowire.AppendTag(all, machinesField, protowire.BytesType), one)
	}
	list := &capacity.MachineList{Revision: cursor}
	list.ProtoReflect().SetUnknown(all)
	return list, nil
}
