package provider

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzCursor(f *testing.F) {
	fleet, profile := newFleet(), &offer(1)[0].Profile
	for _, id := range []string{slot0, slot1, slot2} {
		fleet.publish(&Machine{ID: id, State: Speculative, Profile: profile})
	}
	_, cursor := fleet.list(Filter{Limit: 1, States: []State{Speculative}})
	f.Add(cursor[8:], 2)
	f.Fuzz(func(t *testing.T, forged []byte, limit int) {
		// Only a cursor that begins as this fleet's do is read any further.
		page, next := fleet.list(Filter{Limit: limit, Since: append(binary.BigEndian.AppendUint64(nil, fleet.run), forged...)})
		require.True(t, limit <= 0 || len(page) <= limit)
		require.NotNil(t, fleet.decodeCursor(next))
	})
}
