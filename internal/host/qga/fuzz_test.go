package qga

import (
	"bufio"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzReply(f *testing.F) {
	f.Add(`{"return":{"exited":true,"exitcode":1,"out-data":"aGk="}}` + "\n")
	f.Add(`{"error":{"class":"GenericError","desc":"no"}}` + "\n")
	f.Add("\xff" + strings.Repeat("[", 300) + "\n")
	f.Fuzz(func(t *testing.T, sent string) {
		const limit = 256
		line, _ := (&channel{in: bufio.NewReaderSize(strings.NewReader(sent), 16)}).readLine(limit)
		require.LessOrEqual(t, len(line), limit)
		err := decode(line, new(Status))
		_, refused := errors.AsType[*Refusal](err)
		require.True(t, err == nil || refused || errors.Is(err, ErrBadReply), err)
	})
}

// mute takes requests and does nothing with them.
type mute struct{ net.Conn }

func (mute) Write(request []byte) (int, error) { return len(request), nil }

func FuzzJunkPassesForNoHandshake(f *testing.F) {
	f.Add("\xff" + `{"return": 7}` + "\n" + `{"return": null}` + "\n" + `{"error": {}}` + "\n")
	f.Fuzz(func(t *testing.T, junk string) {
		require.ErrorIs(t, (&channel{conn: mute{}, in: bufio.NewReader(strings.NewReader(junk))}).handshake(), io.EOF)
	})
}
