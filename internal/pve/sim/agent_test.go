package sim_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"drover/internal/pve/sim"
)

const agent = vm100 + "/agent"

// exec starts a script and returns the path of its status.
func (c client) exec(script string, form ...string) string {
	started := c.ok("POST "+agent+"/exec", append(form, url.Values{"command": {"sh", "-c", script}}.Encode())...)
	return fmt.Sprint(agent, "/exec-status?pid=", started.(map[string]any)["pid"])
}

func TestAFinalStatusCanBeReadOnce(t *testing.T) {
	c := start(t, sim.Config{})
	c.run100()
	path := c.exec("cat; printf é >&2; exit 3", "input-data=in")
	var status map[string]any
	c.until(func() bool {
		status = c.get(path)
		return status["exited"] == 1.0
	})
	assert.Equal(t, map[string]any{
		"exited": 1.0, "exitcode": 3.0, "out-data": "in", "out-truncated": 0.0, "err-data": "Ã©", "err-truncated": 0.0,
	}, status)
	c.fails("500 Agent error: PID ld does not exist", "GET "+path)

	for _, mishap := range []string{"restart-agent", "reboot-guest"} {
		path = c.exec("sleep 1000")
		assert.Equal(t, map[string]any{"exited": 0.0}, c.get(path))
		c.ok("POST /sim/"+mishap, "vmid=100")
		c.fails("500 Agent error: PID ld does not exist", "GET "+path)
	}
}

func TestFileEncodings(t *testing.T) {
	c := start(t, sim.Config{})
	c.run100()
	const write = "POST " + agent + "/file-write"
	for form, want := range map[string]string{"content=aGk=": "aGk=", "content=aGk=&encode=0": "hi", "content=é": "\xe9"} {
		c.ok(write, "file=/tmp/f", form)
		content, err := c.Guest(100).ReadFile(t.Context(), "/tmp/f")
		require.NoError(t, err)
		assert.Equal(t, want, string(content))
	}
	c.ok(write, "file=/tmp/f&content=é")
	assert.Equal(t, map[string]any{"content": "é", "bytes-read": 1.0}, c.get(agent+"/file-read?file=/tmp/f"))
	assert.Contains(t, c.do(write, "file=/tmp/f&content=€").Status, "500 Wide character in subroutine entry")
	assert.Equal(t, "value may only be 61440 characters long", c.do(write, "file=/tmp/f&content="+strings.Repeat("x", 61441)).Errors["content"])
}

func TestAgentFailures(t *testing.T) {
	c := start(t, sim.Config{})
	c.clone100()
	c.fails("500 VM 100 is not running", "POST "+agent+"/ping")
	c.ends("OK", "POST "+vm100+"/status/start")
	assert.Equal(t, map[string]any{"result": map[string]any{"host-name": "worker"}}, c.get(agent+"/get-host-name"))

	c.ok("POST /sim/agent", "silent=1")
	c.fails("500 QEMU guest agent is not running", "POST "+agent+"/ping")

	c.ok("POST /sim/agent", "vmid=100&exec-disabled=1")
	assert.Equal(t, map[string]any{"result": map[string]any{}}, c.ok("POST "+agent+"/ping"))
	c.fails("500 Agent error: Command guest-exec has been disabled: the command is not allowed", "POST "+agent+"/exec", "command=true")

	c.ok("POST /sim/agent", "vmid=100&slow=1")
	c.SetLatencies(func(l *sim.Latencies) { l.AgentCommand = l.AgentPing })
	c.fails("500 VM 100 qga command 'guest-exec' failed - got timeout", "POST "+agent+"/exec", "command=true")

	require.NoError(t, c.SetRunning(100, false))
	c.ok("PUT "+vm100+"/config", "agent=0")
	c.fails("500 No QEMU guest agent configured", "POST "+agent+"/ping")
}
