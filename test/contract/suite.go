package contract

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"drover/api/capacity"
	"drover/test/rig"
)

// Run checks a provider that has at least four machines, all SPECULATIVE, and leaves them so.
// The random part makes about modelCalls calls.
func Run(t *testing.T, p *rig.Provider, modelCalls int) {
	for _, c := range []struct {
		name  string
		check func(*testing.T, Shard, *rig.Provider)
	}{
		{"life", life},
		{"simultaneous repeats", simultaneousRepeats},
		{"order of checks", orderOfChecks},
		{"limits", limits},
		{"paging", paging},
		{"foreign cursors", foreignCursors},
		{"restart", restart},
	} {
		t.Run(c.name, func(t *testing.T) { c.check(t, Shard{t, p}, p) })
	}
	t.Run("model", func(t *testing.T) { followsModel(t, p, modelCalls) })
}

func (s Shard) refuses(call Call, want codes.Code) {
	_, err := call.Send(s.Client)
	require.Equal(s.T, want.String(), status.Code(err).String(), "step %d: %v", call.Step, err)
}

func life(t *testing.T, s Shard, _ *rig.Provider) {
	id := s.In(Speculative)[0]
	metadata := map[string]string{"nul\x00key": "\x01\x00\n", "empty": "", "": "no key", "🐑": "<𝔘>\u2028"}
	operations := map[string]bool{}
	for _, step := range []Step{Create, Configure, Drain, Configure, Drain, Delete} {
		call := Plain(step, id)
		call.Metadata = metadata
		ack := s.Begin(call)
		require.Equal(t, paths[step].via, ack.GetMachine().GetState())
		require.Equal(t, ack.GetOperationId(), s.Begin(call).GetOperationId(), "a repeat under way")
		m := s.Await(id, paths[step].to)
		require.Equal(t, ack.GetOperationId(), s.Begin(call).GetOperationId(), "a repeat at rest")
		require.True(t, proto.Equal(m, s.Get(id)), "a repeat does no work")
		require.False(t, operations[ack.GetOperationId()], "operation ids are never reused")
		operations[ack.GetOperationId()] = true
		if step == Configure || step == Drain {
			require.Equal(t, metadata, ack.GetMachine().GetShardMetadata())
		}
		if step == Configure {
			require.Equal(t, metadata, m.GetShardMetadata())
			call.Cluster = "another"
			s.refuses(call, codes.Aborted)
		}
	}
}

func simultaneousRepeats(t *testing.T, s Shard, p *rig.Provider) {
	id := s.In(Speculative)[0]
	for _, step := range steps {
		var callers sync.WaitGroup
		operations := make([]string, 8)
		for i := range operations {
			client := capacity.NewCapacityProviderClient(p.Dial(t))
			callers.Go(func() {
				ack, err := Plain(step, id).Send(client)
				assert.NoError(t, err)
				operations[i] = ack.GetOperationId()
			})
		}
		callers.Wait()
		for _, operation := range operations {
			require.Equal(t, operations[0], operation)
		}
		s.Await(id, paths[step].to)
	}
}

func orderOfChecks(t *testing.T, s Shard, p *rig.Provider) {
	for id, want := range map[string]codes.Code{"": codes.InvalidArgument, "nothing": codes.NotFound} {
		_, err := p.Get(context.Background(), &capacity.MachineRef{Id: id})
		require.Equal(t, want, status.Code(err))
	}
	s.refuses(Fenced(Create, "nothing", Token{"order", 5, 5}), codes.NotFound)
	for _, step := range steps {
		s.refuses(Fenced(step, "", Token{"order", 1, 1}), codes.InvalidArgument)
		s.refuses(Call{Step: step, ID: "nothing", Token: Token{"order", 4, math.MaxInt64}}, codes.FailedPrecondition)
		s.refuses(Call{Step: step, ID: "nothing", Grace: -1}, codes.NotFound)
	}
	require.NotContains(t, s.In(), "nothing")
}

func limits(t *testing.T, s Shard, _ *rig.Provider) {
	id := s.In(Speculative)[0]
	s.Walk(id, Create)
	metadata := func(keys, size int) map[string]string {
		m := map[string]string{}
		for i := range keys {
			m[fmt.Sprint("key", i)] = strings.Repeat("v", size)
		}
		return m
	}
	for _, spoil := range []func(*Call){
		func(c *Call) { c.Cluster = "" },
		func(c *Call) { c.Blob = make([]byte, 3<<20) },
		func(c *Call) { c.Metadata = metadata(512, 1<<10) },
		func(c *Call) { c.Metadata = metadata(256, 8<<10) },
	} {
		call := Plain(Configure, id)
		spoil(&call)
		s.refuses(call, codes.InvalidArgument)
		require.Equal(t, Idle, s.Get(id).GetState())
	}

	call := Plain(Configure, id)
	call.Metadata, call.Blob = metadata(55, 100), []byte("#"+strings.Repeat("x", 1<<20-1))
	_, m := s.Do(call)
	require.Equal(t, call.Metadata, m.GetShardMetadata())
	s.refuses(Call{Step: Drain, ID: id, Grace: math.MinInt64}, codes.InvalidArgument)
	s.Do(Call{Step: Drain, ID: id, Grace: math.MaxInt64})
	s.Walk(id, Delete)
}

func restart(t *testing.T, s Shard, p *rig.Provider) {
	all := s.In()
	id, token := all[0], Token{"restart", 1, 1}
	s.refuses(Fenced(Create, "never offered", token), codes.NotFound)
	for _, step := range steps {
		token.Sequence++
		call := Fenced(step, id, token)
		call.Metadata = map[string]string{"k\x00": "v"}
		ack := s.Begin(call)
		_, cursor := s.List(nil)
		p.Restart()

		s.refuses(call, codes.FailedPrecondition)
		m := s.Await(id, paths[step].to)
		require.Equal(t, ack.GetOperationId(), s.Begin(Plain(step, id)).GetOperationId())
		if step == Configure {
			require.Equal(t, call.Metadata, m.GetShardMetadata())
		}
		ids, _ := s.List(&capacity.ListFilter{SinceRevision: cursor})
		require.ElementsMatch(t, all, ids, "a cursor from before a restart misses nothing")
	}
	s.refuses(Fenced(Create, "never offered", Token{"restart", 1, 1}), codes.FailedPrecondition)
}
