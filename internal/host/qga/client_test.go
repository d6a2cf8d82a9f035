package qga_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/host/qga"
)

type request struct {
	Execute   string
	Arguments struct {
		ID  int64
		PID int
	}
}

func (r request) isSync() bool { return r.Execute == "guest-sync-delimited" }

// fakeAgent answers properly, except where misbehave returns true.
type fakeAgent struct {
	misbehave func(req request, out io.WriteCloser) bool

	mu       sync.Mutex
	commands []string
}

// run gives test a client of the agent, in simulated time.
func (a *fakeAgent) run(t *testing.T, test func(*testing.T, *qga.Client)) {
	synctest.Test(t, func(t *testing.T) {
		client := qga.New(func(context.Context) (net.Conn, error) {
			ours, theirs := net.Pipe()
			go a.serve(theirs)
			return ours, nil
		})
		test(t, client)
		client.Close()
		time.Sleep(time.Hour) // lets a slow agent finish
	})
}

func (a *fakeAgent) serve(conn net.Conn) {
	queue := make(chan request, 100) // as in the real port, requests wait while the agent is busy
	go func() {
		defer close(queue)
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			var req request
			if json.Unmarshal(bytes.TrimPrefix(lines.Bytes(), []byte{0xFF}), &req) == nil {
				queue <- req
			}
		}
	}()
	for req := range queue {
		if !req.isSync() {
			a.mu.Lock()
			a.commands = append(a.commands, req.Execute)
			a.mu.Unlock()
		}
		switch {
		case a.misbehave != nil && a.misbehave(req, conn):
		case req.isSync():
			fmt.Fprintf(conn, "\xff{\"return\": %d}\n", req.Arguments.ID)
		case req.Execute == "guest-exec-status":
			fmt.Fprintf(conn, `{"return": {"exited": true, "exitcode": %d}}`+"\n", req.Arguments.PID)
		case req.Execute == "guest-file-open":
			fmt.Fprintln(conn, `{"return": 1000}`)
		default:
			fmt.Fprintln(conn, `{"return": {}}`)
		}
	}
}

func (a *fakeAgent) received() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.commands
}

// replying returns an agent that always gives one reply to one command.
func replying(command, reply string) *fakeAgent {
	return &fakeAgent{misbehave: func(req request, out io.WriteCloser) bool {
		if req.Execute == command {
			fmt.Fprint(out, reply)
		}
		return req.Execute == command
	}}
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func TestSyncGetsPastWhatIsLeftInThePort(t *testing.T) {
	for name, leftover := range map[string]string{
		"half a reply":         `{"return": {"exited": tr`,
		"half a sync reply":    "\xff{\"return\": 12",
		"another sync's reply": "\xff{\"return\": 7}\n{\"return\": {\"exited\": true, \"exitcode\": 99}}\n",
		"a parser's complaint": `{"error": {"class": "GenericError", "desc": "JSON parse error"}}` + "\n",
		"junk":                 strings.Repeat("\x00\xff\n}junk", 1000) + strings.Repeat("x", 300<<10),
	} {
		t.Run(name, func(t *testing.T) {
			var ids []int64
			agent := &fakeAgent{misbehave: func(req request, out io.WriteCloser) bool {
				if !req.isSync() {
					return false
				}
				if ids = append(ids, req.Arguments.ID); len(ids) == 1 {
					return true // dropped
				}
				fmt.Fprint(out, leftover)
				return false
			}}
			agent.run(t, func(t *testing.T, client *qga.Client) {
				status, err := client.ExecStatus(t.Context(), 5)
				require.NoError(t, err)
				assert.Equal(t, 5, status.ExitCode)
				require.Len(t, ids, 2)
				assert.NotEqual(t, ids[0], ids[1])
			})
		})
	}
}

func TestSlowAgentIsReached(t *testing.T) {
	agent := &fakeAgent{misbehave: func(request, io.WriteCloser) bool {
		time.Sleep(3 * time.Second)
		return false
	}}
	agent.run(t, func(t *testing.T, client *qga.Client) {
		require.NoError(t, client.Ping(t.Context()))
	})
}

func TestSilentAgentIsSentNoCommand(t *testing.T) {
	agent := replying("guest-sync-delimited", "")
	agent.run(t, func(t *testing.T, client *qga.Client) {
		start := time.Now()
		_, err := client.Exec(t.Context(), []string{"true"}, nil)
		require.ErrorIs(t, err, qga.ErrUnreachable)
		assert.Equal(t, qga.MaxCallTime, time.Since(start))
		assert.Empty(t, agent.received())
	})
}

func TestLateReplyIsNotTakenForTheNext(t *testing.T) {
	agent := &fakeAgent{misbehave: func(req request, _ io.WriteCloser) bool {
		if req.Arguments.PID == 1 {
			time.Sleep(10 * time.Second)
		}
		return false
	}}
	agent.run(t, func(t *testing.T, client *qga.Client) {
		_, err := client.ExecStatus(within(t, time.Second), 1)
		require.ErrorIs(t, err, qga.ErrNoReply)
		require.ErrorIs(t, err, context.DeadlineExceeded)

		status, err := client.ExecStatus(t.Context(), 2)
		require.NoError(t, err)
		assert.Equal(t, 2, status.ExitCode)
	})
}

func TestBadRepliesFailOnlyTheirOwnCall(t *testing.T) {
	for name, c := range map[string]struct {
		reply string
		want  error
	}{
		"none":       {"", qga.ErrNoReply},
		"cut short":  {`{"return": {"pid"`, qga.ErrNoReply},
		"not JSON":   {"junk\n", qga.ErrBadReply},
		"empty":      {"{}\n", qga.ErrBadReply},
		"null":       {`{"return": null}` + "\n", qga.ErrBadReply},
		"wrong type": {`{"return": 3}` + "\n", qga.ErrBadReply},
		"no pid":     {`{"return": {}}` + "\n", qga.ErrBadReply},
		"huge":       {strings.Repeat("[", 300<<10), qga.ErrTooLarge},
	} {
		t.Run(name, func(t *testing.T) {
			replying("guest-exec", c.reply).run(t, func(t *testing.T, client *qga.Client) {
				_, err := client.Exec(t.Context(), []string{"true"}, nil)
				require.ErrorIs(t, err, c.want)
				require.NoError(t, client.Ping(t.Context()))
			})
		})
	}
}

func TestOutputIsCutAtTheLimit(t *testing.T) {
	for _, size := range []int{qga.MaxOutput, qga.MaxOutput + 1, qga.MaxOutput + 4096} {
		output := bytes.Repeat([]byte("0?>~\xff"), size/5+1)[:size]
		reply, err := json.Marshal(map[string]qga.Status{"return": {Exited: true, Stdout: output, Stderr: []byte("err")}})
		require.NoError(t, err)
		replying("guest-exec-status", string(reply)+"\n").run(t, func(t *testing.T, client *qga.Client) {
			status, err := client.ExecStatus(t.Context(), 1)
			require.NoError(t, err)
			assert.True(t, bytes.Equal(output[:qga.MaxOutput], status.Stdout), size)
			assert.Equal(t, size > qga.MaxOutput, status.StdoutTruncated, size)
			assert.Equal(t, "err", string(status.Stderr))
		})
	}
}

func TestConcurrentCallersGetTheirOwnReplies(t *testing.T) {
	new(fakeAgent).run(t, func(t *testing.T, client *qga.Client) {
		var callers sync.WaitGroup
		for pid := range 20 {
			callers.Go(func() {
				status, err := client.ExecStatus(t.Context(), pid)
				assert.NoError(t, err)
				assert.Equal(t, pid, status.ExitCode)
			})
		}
		callers.Wait()
	})
}

func TestWaitingCallerKeepsItsDeadline(t *testing.T) {
	replying("guest-ping", "").run(t, func(t *testing.T, client *qga.Client) {
		go func() { assert.ErrorIs(t, client.Ping(t.Context()), qga.ErrNoReply) }()
		synctest.Wait()
		start := time.Now()
		_, err := client.HostName(within(t, time.Second))
		require.ErrorIs(t, err, qga.ErrUnreachable)
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestShutdown(t *testing.T) {
	replying("guest-shutdown", "").run(t, func(t *testing.T, client *qga.Client) {
		require.NoError(t, client.Shutdown(t.Context(), qga.Reboot))
	})

	disabled := replying("guest-shutdown", `{"error": {"class": "CommandNotFound", "desc": "disabled"}}`+"\n")
	disabled.run(t, func(t *testing.T, client *qga.Client) {
		assert.Equal(t, &qga.Refusal{Class: "CommandNotFound", Description: "disabled"}, client.Shutdown(t.Context(), qga.PowerOff))
	})

	hangsUp := &fakeAgent{misbehave: func(req request, out io.WriteCloser) bool {
		return req.Execute == "guest-shutdown" && out.Close() == nil
	}}
	hangsUp.run(t, func(t *testing.T, client *qga.Client) {
		require.NoError(t, client.Shutdown(t.Context(), qga.PowerOff))
		require.NoError(t, client.Ping(t.Context()), "the next call connects again")
	})
}

func TestEndlessFileIsRefusedAndClosed(t *testing.T) {
	agent := replying("guest-file-read", `{"return": {"buf-b64": "AAAA", "eof": false}}`+"\n")
	agent.run(t, func(t *testing.T, client *qga.Client) {
		_, err := client.ReadFile(t.Context(), "/dev/zero", 5)
		require.ErrorIs(t, err, qga.ErrTooLarge)
		assert.Equal(t, []string{"guest-file-open", "guest-file-read", "guest-file-read", "guest-file-close"}, agent.received())
	})
}

func TestShortWriteIsAnError(t *testing.T) {
	replying("guest-file-write", `{"return": {"count": 1}}`+"\n").run(t, func(t *testing.T, client *qga.Client) {
		require.ErrorContains(t, client.WriteFile(t.Context(), "/f", []byte("abc")), "1 of 3 bytes")
	})
}

func TestFileLeftOpenIsClosedLater(t *testing.T) {
	agent := replying("guest-file-write", "")
	agent.run(t, func(t *testing.T, client *qga.Client) {
		require.ErrorIs(t, client.WriteFile(t.Context(), "/f", []byte("abc")), qga.ErrNoReply)
		require.NoError(t, client.WriteFile(t.Context(), "/f", nil))
		assert.Equal(t, []string{"guest-file-open", "guest-file-write", "guest-file-close", "guest-file-open", "guest-file-close"}, agent.received())
	})
}
