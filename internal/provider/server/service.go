package server

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"drover/api/capacity"
	"drover/internal/provider"
)

// maxGraceSeconds outlasts any drain, and keeps a huge number from overflowing a Duration.
const maxGraceSeconds = 365 * 24 * 3600

type service struct {
	capacity.UnimplementedCapacityProviderServer
	*Server
}

// mutation is what the four lifecycle requests share.
type mutation interface {
	GetMachineId() string
	GetShardId() string
	GetShardEpoch() int64
	GetSequenceNumber() int64
}

func (s service) Create(_ context.Context, in *capacity.CreateRequest) (*capacity.TransitionAck, error) {
	return s.begin(in, provider.Request{Kind: provider.Create})
}

func (s service) Configure(_ context.Context, in *capacity.ConfigureRequest) (*capacity.TransitionAck, error) {
	return s.begin(in, provider.Request{Kind: provider.Configure, Cluster: in.GetClusterId(), Blob: in.GetBootstrapBlob(), Metadata: in.GetShardMetadata()})
}

func (s service) Drain(_ context.Context, in *capacity.DrainRequest) (*capacity.TransitionAck, error) {
	seconds := min(max(in.GetGracePeriodSeconds(), -1), maxGraceSeconds)
	return s.begin(in, provider.Request{Kind: provider.Drain, Grace: time.Duration(seconds) * time.Second})
}

func (s service) Delete(_ context.Context, in *capacity.DeleteRequest) (*capacity.TransitionAck, error) {
	return s.begin(in, provider.Request{Kind: provider.Delete})
}

func (s service) begin(in mutation, req provider.Request) (*capacity.TransitionAck, error) {
	req.MachineID = in.GetMachineId()
	req.Token = provider.Token{Shard: in.GetShardId(), Epoch: in.GetShardEpoch(), Sequence: in.GetSequenceNumber()}
	m, err := s.provider.Begin(req)
	if err != nil {
		return nil, toStatus(err)
	}
	return &capacity.TransitionAck{OperationId: m.Last.ID, Machine: s.encode.machine(m)}, nil
}

func (s service) Get(_ context.Context, in *capacity.MachineRef) (*capacity.Machine, error) {
	m, err := s.provider.Get(in.GetId())
	if err != nil {
		return nil, toStatus(err)
	}
	return s.encode.machine(m), nil
}

func (s service) List(_ context.Context, in *capacity.ListFilter) (*capacity.MachineList, error) {
	machines, cursor := s.provider.List(provider.Filter{States: fromWireStates(in.GetStates()), Limit: int(in.GetMaxResults()), Since: in.GetSinceRevision()})
	return s.encode.list(machines, cursor)
}

// toStatus keeps FAILED_PRECONDITION for stale tokens, because BigFleet takes that code for a zombie shard.
func toStatus(err error) error {
	code := codes.Unavailable
	switch {
	case errors.Is(err, provider.ErrInvalid):
		code = codes.InvalidArgument
	case errors.Is(err, provider.ErrFenced):
		code = codes.FailedPrecondition
	case errors.Is(err, provider.ErrNotFound):
		code = codes.NotFound
	case errors.Is(err, provider.ErrWrongState):
		code = codes.Aborted
	}
	return status.Error(code, err.Error())
}
