package mirror

import (
	"testing"

	"github.com/stretchr/testify/require"

	"drover/api/capacity"
)

func TestMachinesAreInTheOrderOfTheirSlots(t *testing.T) {
	ids := []string{"a/100", "a/100-1", "a/101", "a/1000", "b/000"}
	for i, id := range ids[1:] {
		require.Negative(t, byID(&capacity.Machine{Id: ids[i]}, &capacity.Machine{Id: id}), id)
	}
}
