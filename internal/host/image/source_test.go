package image

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// A password is often pasted without escaping.
func FuzzRedact(f *testing.F) {
	for _, seed := range []string{"", "/", "?", "#", "@"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, middle string) {
		require.NotContains(t, Redact("https://me:7654321"+middle+"7654321@images.example/a?signature=7654321"), "7654321")
	})
}
