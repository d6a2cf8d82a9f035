// Package capture takes a backup of a running provider, be it Drover or BigFleet's own.
package capture

import (
	"context"
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"drover/api/capacity"
	"drover/api/operator"
	"drover/internal/provider"
)

// Backup returns what provider.ReadBackup takes.
func Backup(ctx context.Context, conn grpc.ClientConnInterface) (backup []byte, err error) {
	pieces, err := operator.NewOperatorClient(conn).Backup(ctx, &operator.BackupRequest{})
	for err == nil {
		var piece *operator.BackupPiece
		piece, err = pieces.Recv()
		backup = append(backup, piece.GetData()...)
	}
	switch {
	case errors.Is(err, io.EOF):
		return backup, nil
	case status.Code(err) == codes.Unimplemented:
		return fromList(ctx, capacity.NewCapacityProviderClient(conn))
	}
	return nil, err
}

// fromList is for BigFleet's provider, which by default keeps its machines' clusters in memory alone.
// Its word for IDLE is not taken: after a restart it says that of every VM. Those are found by their marks instead.
func fromList(ctx context.Context, client capacity.CapacityProviderClient) ([]byte, error) {
	list, err := client.List(ctx, &capacity.ListFilter{})
	if err != nil {
		return nil, err
	}
	var configured []provider.LegacyMachine
	for _, m := range list.GetMachines() {
		switch m.GetState() {
		case capacity.MachineState_MACHINE_STATE_SPECULATIVE, capacity.MachineState_MACHINE_STATE_IDLE, capacity.MachineState_MACHINE_STATE_FAILED:
		case capacity.MachineState_MACHINE_STATE_CONFIGURED:
			configured = append(configured, legacyMachine(m))
		default:
			return nil, fmt.Errorf("%q is in a transition (%s); stop BigFleet's shards, let it finish, and try again", m.GetId(), m.GetState())
		}
	}
	return provider.LegacyBackup(configured)
}

func legacyMachine(m *capacity.Machine) provider.LegacyMachine {
	old := provider.LegacyMachine{
		ID: m.GetId(), State: string(provider.Configured), InstanceType: m.GetInstanceType(), Zone: m.GetZone(), Cluster: m.GetCluster(),
		PricePerHour: m.GetPricePerHour(), Resources: m.GetResources().GetResources(), Allocatable: m.GetAllocatable().GetResources(),
		Labels: m.GetLabels(), ShardMetadata: m.GetShardMetadata(),
	}
	old.Host.Provider, old.Host.Ref = m.GetHost().GetProvider(), m.GetHost().GetRef()
	return old
}
