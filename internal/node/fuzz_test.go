package node

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func FuzzWhatAGuestPrints(f *testing.F) {
	f.Add("7\naGVsbG8=")
	f.Add("default/web owner=ReplicaSet terminating\nend-of-list")
	f.Add("TOKEN=abcdef.0123456789abcdef \x1b[2J\xff")
	f.Fuzz(func(t *testing.T, output string) {
		text := excerpt(output, []byte("TOKEN=abcdef.0123456789abcdef"))
		require.True(t, utf8.ValidString(text) && len(text) <= maxExcerpt+len("..."), text)
		require.False(t, strings.ContainsAny(text, "\n\x1b"), text)
		require.NotContains(t, text, "0123456789abcdef")
		if jobResult(output, nil) == nil {
			require.Regexp(t, `^[+-]?0+(\n|$)`, output)
		}
		if _, listed := podsLeft(Result{Stdout: output}); listed {
			require.Contains(t, output, "end-of-list")
		}
	})
}

func TestOnlyTheEndOfAFloodIsScrubbed(t *testing.T) {
	require.Equal(t, "end", excerpt("beginning "+strings.Repeat("x", 4<<20)+" end", nil))
}
