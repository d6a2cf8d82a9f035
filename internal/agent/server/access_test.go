package server

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"drover/internal/agent/config"
)

func FuzzAuthorization(f *testing.F) {
	f.Add("\ufeffa-token-of-our-own\r\nand-a-second-token\n", "bearer  and-a-second-token")
	f.Add("\n", "Bearer ")
	f.Add("short", "Bearer short")
	access := Access{config.API{Auth: config.AuthToken, TokenFile: filepath.Join(f.TempDir(), "token")}}
	f.Fuzz(func(t *testing.T, file, header string) {
		require.NoError(t, os.WriteFile(access.api.TokenFile, []byte(file), 0o600))
		if access.check(&http.Request{Header: http.Header{"Authorization": {header}}}) != nil {
			return
		}
		words := strings.Fields(header)
		require.Len(t, words, 2)
		require.GreaterOrEqual(t, len(words[1]), minTokenLength)
		tokens, err := access.tokens()
		require.NoError(t, err)
		require.Contains(t, tokens, words[1])
	})
}
