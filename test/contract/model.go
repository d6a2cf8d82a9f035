package contract

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"pgregory.net/rapid"

	"drover/api/capacity"
)

// modelMachine is what the contract says a machine must be, given the calls so far.
type modelMachine struct {
	id        string
	known     bool
	state     capacity.MachineState
	last      Step
	operation string
	metadata  map[string]string
	marks     map[string][]int64
}

type modelCall struct {
	Machine  int
	Step     Step
	Token    Token
	Metadata map[string]string
}

var anyCall = rapid.Custom(func(t *rapid.T) modelCall {
	call := modelCall{
		Machine:  rapid.IntRange(0, 2).Draw(t, "machine"),
		Step:     rapid.SampledFrom(steps).Draw(t, "step"),
		Metadata: rapid.MapOfN(rapid.String(), rapid.String(), 1, 3).Draw(t, "metadata"),
	}
	if rapid.Bool().Draw(t, "fenced") {
		number := rapid.OneOf(rapid.Int64Range(-1, 6), rapid.SampledFrom([]int64{math.MinInt64, 0, math.MaxInt64}))
		call.Token = Token{rapid.SampledFrom([]string{"a", "b"}).Draw(t, "shard"), number.Draw(t, "epoch"), number.Draw(t, "sequence")}
	}
	return call
})

// followsModel makes seeded random calls on two machines and an unknown id. It predicts every answer and every delta.
func followsModel(t *testing.T, client capacity.CapacityProviderClient, calls int) {
	s := Shard{t, client}
	free := s.In(Speculative)
	machines := []*modelMachine{{id: free[len(free)-1], known: true}, {id: free[len(free)-2], known: true}, {id: "unknown"}}
	for _, m := range machines {
		m.state, m.last, m.marks = Speculative, -1, map[string][]int64{}
		if m.known {
			s.Walk(m.id, Create)
			m.operation, _ = s.Do(Plain(Delete, m.id))
			m.last = Delete
		}
	}
	operations := map[string]bool{}
	_, cursor := s.List(nil)
	for seed := range calls {
		drawn := anyCall.Example(seed)
		m := machines[drawn.Machine]
		// New shards keep arriving, or the marks would soon be too high for any token.
		if drawn.Token.Shard != "" {
			drawn.Token.Shard += fmt.Sprint(seed / 40)
		}
		call := Fenced(drawn.Step, m.id, drawn.Token)
		call.Metadata = drawn.Metadata

		var wantChanged []string
		if m.apply(s, call) {
			require.False(t, operations[m.operation], "seed %d reused an operation id", seed)
			operations[m.operation], wantChanged = true, []string{m.id}
		}
		changed, next := s.List(&capacity.ListFilter{SinceRevision: cursor})
		require.Equal(t, wantChanged, changed, "seed %d", seed)
		require.Equal(t, wantChanged == nil, bytes.Equal(cursor, next), "seed %d", seed)
		cursor = next
		if m.known {
			got := s.Get(m.id)
			require.Equal(t, m.state, got.GetState(), "seed %d", seed)
			require.Equal(t, m.metadata, got.GetShardMetadata(), "seed %d", seed)
		}
	}
	require.NotEmpty(t, operations, "the calls must include transitions")
	for _, m := range machines {
		if m.state == Configured {
			s.Walk(m.id, Drain)
		}
		if m.state != Speculative {
			s.Walk(m.id, Delete)
		}
	}
}

// apply makes the call, checks the answer and says whether a transition took place.
func (m *modelMachine) apply(s Shard, call Call) (moved bool) {
	if token := call.Token; token != (Token{}) {
		position := []int64{token.Epoch, token.Sequence}
		if mark, marked := m.marks[token.Shard]; marked && slices.Compare(position, mark) <= 0 {
			s.refuses(call, codes.FailedPrecondition)
			return false
		}
		m.marks[token.Shard] = position
	}
	switch {
	case !m.known:
		s.refuses(call, codes.NotFound)
	case call.Step == m.last:
		require.Equal(s.T, m.operation, s.Begin(call).GetOperationId())
	case m.state != paths[call.Step].from:
		s.refuses(call, codes.Aborted)
	default:
		m.operation, _ = s.Do(call)
		m.state, m.last, m.metadata = paths[call.Step].to, call.Step, nil
		if call.Step == Configure {
			m.metadata = call.Metadata
		}
		return true
	}
	return false
}
