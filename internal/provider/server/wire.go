package server

import (
	"slices"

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

func (s *service) toWire(m *provider.Machine) *capacity.Machine {
	profile := m.Profile
	wire := &capacity.Machine{
		Id:            m.ID,
		State:         wireStates[m.State],
		InstanceType:  profile.Type.Name,
		Zone:          profile.Zone,
		CapacityType:  capacity.CapacityType_CAPACITY_TYPE_ON_DEMAND,
		PricePerHour:  profile.PricePerHour,
		Labels:        profile.Labels,
		Allocatable:   &capacity.Resources{Resources: profile.Type.Allocatable()},
		Cluster:       m.Cluster,
		ShardMetadata: m.Metadata,
		LastError:     m.LastError,
	}
	if len(profile.Resources) > 0 {
		wire.Resources = &capacity.Resources{Resources: profile.Resources}
	}
	if m.Ref != "" {
		wire.Host = &capacity.HostRef{Provider: s.provider.Label(), Ref: m.Ref}
	}
	return wire
}
