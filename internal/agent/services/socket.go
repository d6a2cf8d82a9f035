//go:build linux

package services

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/host/unixsock"
)

// listen replaces whatever is at path with a socket that only root can reach.
func listen(path string) (*os.File, error) {
	if err := removeFile(path); err != nil {
		return nil, err
	}
	return unixsock.Listen(path, 128)
}

// exchange sends one JSON line, with a file if there is one, and reads the answer.
func exchange(ctx context.Context, path string, timeout time.Duration, question any, file *os.File, answer any) error {
	const maxAnswer = 16 << 20
	line, err := json.Marshal(question)
	if err != nil {
		return err
	}
	conn, err := unixsock.Dial(ctx, path)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(timeout))
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	var rights []byte
	if file != nil {
		rights = unix.UnixRights(int(file.Fd()))
	}
	if _, _, err = conn.WriteMsgUnix(line[:1], rights, nil); err == nil {
		_, err = conn.Write(append(line[1:], '\n'))
	}
	if err == nil {
		err = json.NewDecoder(io.LimitReader(conn, maxAnswer)).Decode(answer)
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// receive is the other end of exchange. The caller closes the file, which may be nil.
func receive(conn *net.UnixConn) (question request, file *os.File, err error) {
	first, control := make([]byte, 1), make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := conn.ReadMsgUnix(first, control)
	if err != nil {
		return request{}, nil, err
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:size]); len(messages) > 0 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) > 0 {
			file = os.NewFile(uintptr(fds[0]), "passed file")
		}
	}
	rest, err := bufio.NewReader(conn).ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(append(first, rest...), &question)
	}
	return question, file, err
}
