package cloud

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyWhatIsNewInALogIsAdded(t *testing.T) {
	for _, log := range []struct{ before, now, added string }{
		{"", "one\n", "one\n"},
		{"one\n", "one\n", ""},
		{"one\n", "one\none\n", "one\n"},
		{"one\ntwo\n", "e\ntwo\nsix\n", "six\n"},
		{"one\n", "six\n", "six\n"},
		{"one\n", "", ""},
	} {
		require.Equal(t, log.added, addedTo(log.before, log.now), "%q", log)
	}
}
