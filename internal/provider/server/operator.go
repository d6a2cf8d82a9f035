package server

import (
	"context"

	"drover/api/operator"
	"drover/internal/provider"
)

type operatorService struct {
	operator.UnimplementedOperatorServer
	provider *provider.Provider
}

func (s *operatorService) Recycle(_ context.Context, in *operator.RecycleRequest) (*operator.RecycleReply, error) {
	if _, err := s.provider.Recycle(in.GetMachineId()); err != nil {
		return nil, toStatus(err)
	}
	return &operator.RecycleReply{}, nil
}
