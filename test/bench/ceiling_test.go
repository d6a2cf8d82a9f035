package bench

import (
	"context"
	"net"
	"strconv"
	"sync/atomic"

	"google.golang.org/grpc"

	"drover/api/capacity"
	"drover/test/contract"
)

// ceilingVariable holds an address, and turns the test binary into the ceiling server.
const ceilingVariable = "DROVER_BENCH_CEILING"

// ceiling is what gRPC alone costs. It has no fencing, disk, log or backend, a machine is only a number and a state,
// and a transition is over before it is acknowledged.
type ceiling struct {
	capacity.UnimplementedCapacityProviderServer
	states [largeFleet]atomic.Int32
}

func serveCeiling(addr string) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	c, server := new(ceiling), grpc.NewServer()
	for i := range c.states {
		c.states[i].Store(int32(contract.Speculative))
	}
	capacity.RegisterCapacityProviderServer(server, c)
	return server.Serve(listener)
}

func (c *ceiling) move(id string, to capacity.MachineState) (*capacity.TransitionAck, error) {
	i, err := strconv.Atoi(id)
	c.states[i].Store(int32(to))
	return &capacity.TransitionAck{OperationId: "0"}, err
}

func (c *ceiling) Create(_ context.Context, r *capacity.CreateRequest) (*capacity.TransitionAck, error) {
	return c.move(r.GetMachineId(), contract.Idle)
}

func (c *ceiling) Configure(_ context.Context, r *capacity.ConfigureRequest) (*capacity.TransitionAck, error) {
	return c.move(r.GetMachineId(), contract.Configured)
}

func (c *ceiling) Drain(_ context.Context, r *capacity.DrainRequest) (*capacity.TransitionAck, error) {
	return c.move(r.GetMachineId(), contract.Idle)
}

func (c *ceiling) Delete(_ context.Context, r *capacity.DeleteRequest) (*capacity.TransitionAck, error) {
	return c.move(r.GetMachineId(), contract.Speculative)
}

func (c *ceiling) Get(_ context.Context, r *capacity.MachineRef) (*capacity.Machine, error) {
	i, err := strconv.Atoi(r.GetId())
	return &capacity.Machine{Id: r.GetId(), State: capacity.MachineState(c.states[i].Load())}, err
}

// List takes any cursor to be up to date.
func (c *ceiling) List(_ context.Context, filter *capacity.ListFilter) (*capacity.MachineList, error) {
	list := &capacity.MachineList{Revision: []byte{0}}
	if len(filter.GetSinceRevision()) > 0 {
		return list, nil
	}
	machines := make([]capacity.Machine, len(c.states))
	list.Machines = make([]*capacity.Machine, len(machines))
	for i := range machines {
		m := &machines[i]
		m.Id, m.State, list.Machines[i] = strconv.Itoa(i), capacity.MachineState(c.states[i].Load()), m
	}
	return list, nil
}
