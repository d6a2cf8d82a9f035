package contract

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/api/capacity"
	"drover/test/rig"
)

func paging(t *testing.T, s Shard, _ *rig.Provider) {
	all := s.In()
	free := []capacity.MachineState{Speculative}
	first, _ := s.List(&capacity.ListFilter{States: free, MaxResults: 1})
	second, _ := s.List(&capacity.ListFilter{States: free, MaxResults: 1})
	require.NotEqual(t, first, second, "callers who want one free machine are spread")
	require.Empty(t, s.In(Idle, capacity.MachineState_MACHINE_STATE_UNSPECIFIED))
	require.Empty(t, s.In(99))
	require.Equal(t, all, s.In(Idle, Speculative, Speculative))

	walk := func(filter *capacity.ListFilter) (seen []string) {
		for range len(all) + 1 {
			page, cursor := s.List(filter)
			require.LessOrEqual(t, len(page), int(filter.GetMaxResults()))
			seen, filter.SinceRevision = append(seen, page...), cursor
		}
		return seen
	}
	for _, states := range [][]capacity.MachineState{nil, free, free} {
		for _, size := range []int32{1, 3, int32(len(all))} {
			require.ElementsMatch(t, all, walk(&capacity.ListFilter{States: states, MaxResults: size}))
		}
	}

	// A machine that changes after its page comes again.
	page, cursor := s.List(&capacity.ListFilter{MaxResults: 2})
	s.Walk(page[0], Create, Delete)
	rest := walk(&capacity.ListFilter{MaxResults: 2, SinceRevision: cursor})
	require.ElementsMatch(t, all, append(rest, page[1]))
}

func foreignCursors(t *testing.T, s Shard, _ *rig.Provider) {
	all, real := s.List(nil)
	for _, cursor := range [][]byte{
		[]byte("5"), []byte("junk"), make([]byte, len(real)), real[1:],
		slices.Concat(real, []byte("!")), slices.Concat(real, []byte{0, 0xff}), slices.Concat([]byte("~"), real),
	} {
		ids, _ := s.List(&capacity.ListFilter{SinceRevision: cursor})
		require.ElementsMatch(t, all, ids, "cursor %q", cursor)
	}
}
