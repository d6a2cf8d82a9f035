package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func executeSim(ctx context.Context, args ...string) error {
	cmd := newSimCommand()
	cmd.SetArgs(args)
	cmd.SetOut(io.Discard)
	cmd.SetErr(io.Discard)
	return cmd.ExecuteContext(ctx)
}

func TestSimSaysHowToReachIt(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- executeSim(ctx, "--addr", "127.0.0.1:0", "--dir", dir, "--nodes", "a,b") }()

	path := filepath.Join(dir, "sim.json")
	var stat os.FileInfo
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		var err error
		stat, err = os.Stat(path)
		assert.NoError(t, err)
	}, time.Minute, 5*time.Millisecond)
	assert.Equal(t, os.FileMode(0o600), stat.Mode())
	read := func(path string) []byte {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		return content
	}
	var info simInfo
	require.NoError(t, json.Unmarshal(read(path), &info))
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(read(info.CAFile)))
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	status := func(token, path string) int {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, info.APIURL+path, nil)
		require.NoError(t, err)
		req.Header.Set("Authorization", "PVEAPIToken="+token)
		resp, err := client.Do(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		return resp.StatusCode
	}
	own := info.TokenID + "=" + string(read(info.TokenFile))
	assert.Equal(t, http.StatusOK, status(own, "/nodes/a/qemu/9000/config"))
	assert.Equal(t, http.StatusForbidden, status(own, "/nodes/b/status"))
	assert.Equal(t, http.StatusOK, status(info.AdminToken, "/nodes/b/status"))

	stop()
	assert.NoError(t, <-ended)
}

func TestSimRefusesBadFlags(t *testing.T) {
	t.Parallel()
	for flag, want := range map[string]string{
		"--dir=":            "--dir is required",
		"--pve-version=7":   "choose 8 or 9",
		"--nodes=a,a":       "listed twice",
		"--guests=docker":   "use scripted or qemu",
		"--guest-image=x":   "needs --guests qemu",
		"--latency=slow":    "use fast or realistic",
		"--latency-scale=2": "needs --latency realistic",
		"--addr=nonsense":   "HOST:PORT",
	} {
		assert.ErrorContains(t, executeSim(t.Context(), "--addr=127.0.0.1:0", "--dir", t.TempDir(), flag), want, flag)
	}
}
