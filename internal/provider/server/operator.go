package server

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"

	"drover/api/operator"
)

const backupPieceBytes = 1 << 20

type operatorService struct {
	operator.UnimplementedOperatorServer
	*Server
}

func (s operatorService) Recycle(_ context.Context, in *operator.RecycleRequest) (*operator.RecycleReply, error) {
	if _, err := s.provider.Recycle(in.GetMachineId()); err != nil {
		return nil, toStatus(err)
	}
	return &operator.RecycleReply{}, nil
}

func (s operatorService) History(_ context.Context, in *operator.HistoryRequest) (*operator.HistoryReply, error) {
	events := s.provider.History(in.GetMachineId())
	if _, err := s.provider.Get(in.GetMachineId()); err != nil && len(events) == 0 {
		return nil, toStatus(err)
	}
	reply := &operator.HistoryReply{}
	for _, event := range events {
		wire := &operator.Event{
			MachineId: event.Machine, What: event.What, OperationId: event.Operation, Detail: event.Detail, Error: event.Error,
			Began: event.Began.UTC().Format(time.RFC3339Nano), Seconds: event.Took.Seconds(),
		}
		for _, step := range event.Steps {
			wire.Steps = append(wire.Steps, &operator.Step{Name: step.Name, Seconds: step.Took.Seconds(), Failed: step.Failed})
		}
		reply.Events = append(reply.Events, wire)
	}
	return reply, nil
}

// Backup is a stream, which the interceptors do not see. A slow receiver holds up nothing.
func (s operatorService) Backup(_ *operator.BackupRequest, stream grpc.ServerStreamingServer[operator.BackupPiece]) error {
	if err := authorizeOperator(stream.Context()); err != nil {
		return err
	}
	var backup []byte
	err := s.whileActive(func() (err error) {
		if backup, err = s.provider.Backup(); err != nil {
			return toStatus(err)
		}
		return nil
	})
	for piece := range slices.Chunk(backup, backupPieceBytes) {
		if err == nil {
			err = stream.Send(&operator.BackupPiece{Data: piece})
		}
	}
	return err
}
