//go:build linux

package qemu

import (
	"bufio"
	"encoding/json"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// recital plays a monitor. It answers each request with its next turn, in which $ID is the request's id,
// and hangs up on a client that wants more without asking.
type recital struct {
	socket int
	turns  []string
	turn   strings.Reader
}

func (r *recital) Read(p []byte) (int, error) {
	if r.turn.Len() == 0 {
		var request struct{ ID string }
		sent := make([]byte, 512)
		n, _ := unix.Read(r.socket, sent) // -1 if nothing was asked
		if json.Unmarshal(sent[:max(n, 0)], &request) != nil || len(r.turns) == 0 {
			return 0, io.EOF
		}
		r.turn.Reset(strings.ReplaceAll(r.turns[0], "$ID", request.ID) + "\n")
		r.turns = r.turns[1:]
	}
	return r.turn.Read(p)
}

func FuzzMonitor(f *testing.F) {
	f.Add(`{"event":"STOP"}`+"\r\n"+`{"return":{"status":"running"},"id":"$ID"}`, "")
	f.Add(`{"return":{"status":"shutdown"},"id":"$ID"}`, `{"error":{"class":"GenericError","desc":"no"},"id":"$ID"}`)
	f.Add(`{"return":{"status":"running"},"id":"of an earlier client"}`, `{"QMP":{}}`)
	f.Fuzz(func(t *testing.T, first, second string) {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		require.NoError(t, err)
		defer unix.Close(pair[0])
		file := os.NewFile(uintptr(pair[1]), "monitor")
		defer file.Close()
		conn, err := net.FileConn(file)
		require.NoError(t, err)
		defer conn.Close()

		q := &qmp{conn: conn.(*net.UnixConn), in: bufio.NewScanner(&recital{socket: pair[0], turns: []string{first, second}}), timeout: longEnough}
		if status, err := q.status(); err == nil {
			require.Contains(t, first, "$ID", "a reply to another request was believed")
			require.Contains(t, []Status{Running, Paused, PoweredDown}, status)
		}
	})
}

func FuzzFirmwareRecord(f *testing.F) {
	f.Add(`{"version":1,"code":"/c","vars":"/v"}`)
	f.Add(`{"version":1}`)
	f.Add(`{"version":2}`)
	vm := newVM(&Host{config: Config{StateDir: f.TempDir()}}, testID, "vm")
	require.NoError(f, os.Mkdir(vm.Dir(), 0o700))
	path := vm.statePath("firmware.json")
	f.Fuzz(func(t *testing.T, content string) {
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		if pair, err := vm.rememberedFirmware(); err != nil {
			require.ErrorContains(t, err, path)
		} else {
			require.True(t, pair.Code != "" && pair.Vars != "")
		}
	})
}
