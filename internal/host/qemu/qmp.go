//go:build linux

package qemu

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/host/unixsock"
)

const maxQMPMessage = 1 << 20

// arguments are those of a QMP command, or the properties of a device.
type arguments map[string]any

// refusal is an error that QEMU reported.
type refusal struct {
	Class       string `json:"class"`
	Description string `json:"desc"`
}

func (r *refusal) Error() string { return r.Description }

type message struct {
	Greeting json.RawMessage `json:"QMP"`
	Event    string          `json:"event"`
	ID       string          `json:"id"`
	Return   json.RawMessage `json:"return"`
	Error    *refusal        `json:"error"`
}

// qmp is a connection to a monitor.
type qmp struct {
	conn    *net.UnixConn
	in      *bufio.Scanner
	timeout time.Duration
}

// withQMP runs talk on a new connection. Each reply may take up to timeout.
func withQMP(ctx context.Context, path string, timeout time.Duration, talk func(*qmp) error) error {
	conn, err := unixsock.Dial(ctx, path)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	q := &qmp{conn: conn, in: bufio.NewScanner(conn), timeout: timeout}
	q.in.Buffer(nil, maxQMPMessage)
	if _, err := q.receive(time.Now().Add(timeout), func(m message) bool { return m.Greeting != nil }); err != nil {
		return err
	}
	if err := q.call("qmp_capabilities", nil, nil); err != nil {
		return err
	}
	return talk(q)
}

// call runs a command, passing it files, and decodes its reply into result unless that is nil.
func (q *qmp) call(command string, args arguments, result any, files ...*os.File) error {
	id := rand.Text() // a reply to an earlier connection can still turn up
	request, err := json.Marshal(struct {
		Command   string    `json:"execute"`
		Arguments arguments `json:"arguments,omitempty"`
		ID        string    `json:"id"`
	}{command, args, id})
	if err != nil {
		return err
	}
	var rights []byte
	for _, file := range files {
		rights = append(rights, unix.UnixRights(int(file.Fd()))...)
	}
	if _, _, err := q.conn.WriteMsgUnix(request, rights, nil); err != nil {
		return err
	}
	reply, err := q.receive(time.Now().Add(q.timeout), func(m message) bool { return m.ID == id })
	switch {
	case err != nil:
		return err
	case reply.Error != nil:
		return fmt.Errorf("%s: %w", command, reply.Error)
	case result != nil:
		return json.Unmarshal(reply.Return, result)
	}
	return nil
}

func (q *qmp) awaitEvent(name string) error {
	_, err := q.receive(time.Time{}, func(m message) bool { return m.Event == name })
	return err
}

func (q *qmp) receive(deadline time.Time, wanted func(message) bool) (message, error) {
	if err := q.conn.SetReadDeadline(deadline); err != nil {
		return message{}, err
	}
	for q.in.Scan() {
		var m message
		if json.Unmarshal(q.in.Bytes(), &m) == nil && wanted(m) {
			return m, nil
		}
	}
	if os.IsTimeout(q.in.Err()) {
		return message{}, fmt.Errorf("no reply in %s", q.timeout)
	}
	return message{}, cmp.Or(q.in.Err(), io.ErrUnexpectedEOF)
}
