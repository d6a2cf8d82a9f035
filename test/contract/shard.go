// Package contract checks a running provider against BigFleet's wire contract, knowing nothing of its insides.
package contract

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"drover/api/capacity"
	"drover/test/rig"
)

// Short names for the states.
const (
	Speculative = capacity.MachineState_MACHINE_STATE_SPECULATIVE
	Creating    = capacity.MachineState_MACHINE_STATE_CREATING
	Idle        = capacity.MachineState_MACHINE_STATE_IDLE
	Configuring = capacity.MachineState_MACHINE_STATE_CONFIGURING
	Configured  = capacity.MachineState_MACHINE_STATE_CONFIGURED
	Draining    = capacity.MachineState_MACHINE_STATE_DRAINING
	Deleting    = capacity.MachineState_MACHINE_STATE_DELETING
	Failed      = capacity.MachineState_MACHINE_STATE_FAILED
)

// Step is one of the four transitions, in the order of a machine's life.
type Step int

const (
	Create Step = iota
	Configure
	Drain
	Delete
)

var (
	steps = []Step{Create, Configure, Drain, Delete}
	paths = map[Step]struct{ from, via, to capacity.MachineState }{
		Create:    {Speculative, Creating, Idle},
		Configure: {Idle, Configuring, Configured},
		Drain:     {Configured, Draining, Idle},
		Delete:    {Idle, Deleting, Speculative},
	}
)

// Token is a fencing token.
type Token struct {
	Shard           string
	Epoch, Sequence int64
}

// Call is a lifecycle request.
type Call struct {
	Step     Step
	ID       string
	Token    Token
	Cluster  string
	Blob     []byte
	Metadata map[string]string
	Grace    int64
}

// Plain is a valid call with no token.
func Plain(step Step, id string) Call {
	return Call{Step: step, ID: id, Cluster: "blue", Blob: []byte("# nothing to do\n")}
}

// Fenced is a valid call with a token.
func Fenced(step Step, id string, token Token) Call {
	call := Plain(step, id)
	call.Token = token
	return call
}

// Send makes the call.
func (c Call) Send(client capacity.CapacityProviderClient) (*capacity.TransitionAck, error) {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	shard, epoch, sequence := c.Token.Shard, c.Token.Epoch, c.Token.Sequence
	switch c.Step {
	case Create:
		return client.Create(ctx, &capacity.CreateRequest{MachineId: c.ID, ShardId: shard, ShardEpoch: epoch, SequenceNumber: sequence})
	case Configure:
		return client.Configure(ctx, &capacity.ConfigureRequest{
			MachineId: c.ID, ShardId: shard, ShardEpoch: epoch, SequenceNumber: sequence,
			ClusterId: c.Cluster, BootstrapBlob: c.Blob, ShardMetadata: c.Metadata,
		})
	case Drain:
		return client.Drain(ctx, &capacity.DrainRequest{MachineId: c.ID, ShardId: shard, ShardEpoch: epoch, SequenceNumber: sequence, GracePeriodSeconds: c.Grace})
	default:
		return client.Delete(ctx, &capacity.DeleteRequest{MachineId: c.ID, ShardId: shard, ShardEpoch: epoch, SequenceNumber: sequence})
	}
}

// Shard calls a provider as BigFleet would, and checks every record that it sees.
type Shard struct {
	T      require.TestingT
	Client capacity.CapacityProviderClient
}

// Begin makes a call that must be accepted.
func (s Shard) Begin(call Call) *capacity.TransitionAck {
	ack, err := call.Send(s.Client)
	require.NoError(s.T, err)
	require.NotEmpty(s.T, ack.GetOperationId())
	require.Equal(s.T, call.ID, ack.GetMachine().GetId())
	s.check(ack.GetMachine())
	return ack
}

// Do makes a call and waits for it to succeed.
func (s Shard) Do(call Call) (operationID string, m *capacity.Machine) {
	ack := s.Begin(call)
	return ack.GetOperationId(), s.Await(call.ID, paths[call.Step].to)
}

// Walk takes a machine through plain steps.
func (s Shard) Walk(id string, steps ...Step) (m *capacity.Machine) {
	for _, step := range steps {
		_, m = s.Do(Plain(step, id))
	}
	return m
}

// Await waits for a machine to come to rest, which must be in the wanted state.
func (s Shard) Await(id string, want capacity.MachineState) *capacity.Machine {
	m := s.Get(id)
	deadline := time.Now().Add(5 * rig.Patience)
	for pause := time.Millisecond; moving(m.GetState()) && time.Now().Before(deadline); pause = min(2*pause, 100*time.Millisecond) {
		time.Sleep(pause)
		m = s.Get(id)
	}
	require.Equal(s.T, want.String(), m.GetState().String(), "%s: %s", id, m.GetLastError())
	return m
}

func moving(state capacity.MachineState) bool {
	return slices.Contains([]capacity.MachineState{Creating, Configuring, Draining, Deleting}, state)
}

// Get returns a machine that must exist.
func (s Shard) Get(id string) *capacity.Machine {
	m, err := s.Client.Get(context.Background(), &capacity.MachineRef{Id: id})
	require.NoError(s.T, err)
	s.check(m)
	return m
}

// List returns the ids in the order given, and the cursor.
func (s Shard) List(filter *capacity.ListFilter) (ids []string, cursor []byte) {
	list, err := s.Client.List(context.Background(), filter)
	require.NoError(s.T, err)
	for _, m := range list.GetMachines() {
		s.check(m)
		ids = append(ids, m.GetId())
	}
	require.Len(s.T, slices.Compact(slices.Sorted(slices.Values(ids))), len(ids), "a list has no duplicates")
	return ids, list.GetRevision()
}

// In returns the sorted ids of the machines in any of the states, or of all.
func (s Shard) In(states ...capacity.MachineState) []string {
	ids, _ := s.List(&capacity.ListFilter{States: states})
	slices.Sort(ids)
	return ids
}

// check is what BigFleet demands of a record before it takes it in.
func (s Shard) check(m *capacity.Machine) {
	require.NotEmpty(s.T, m.GetInstanceType())
	require.NotEmpty(s.T, m.GetZone())
	require.Equal(s.T, capacity.CapacityType_CAPACITY_TYPE_ON_DEMAND, m.GetCapacityType())
	require.True(s.T, m.GetPricePerHour() >= 0 && !math.IsInf(m.GetPricePerHour(), 0))
	require.NotEmpty(s.T, m.GetAllocatable().GetResources())
	state := m.GetState()
	require.Equal(s.T, state == Failed, m.GetLastError() != "", "last_error of %v", m)
	if state == Failed {
		return
	}
	hosted := state != Speculative && state != Creating
	require.Equal(s.T, hosted, m.GetHost() != nil, "host of %v", m)
	require.Equal(s.T, hosted, m.GetHost().GetProvider() != "" && m.GetHost().GetRef() != "", "host of %v", m)
	bound := state == Configuring || state == Configured || state == Draining
	require.Equal(s.T, bound, m.GetCluster() != "", "cluster of %v", m)
	require.True(s.T, bound || len(m.GetShardMetadata()) == 0, "metadata of %v", m)
}
