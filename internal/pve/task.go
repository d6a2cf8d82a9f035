package pve

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

// workerLost is the exit status of a task whose process was killed, or whose node went down.
const workerLost = "unexpected status"

const (
	maxLogLines    = 5000
	quotedLogLines = 5
)

// UPID names a task.
type UPID string

func (u UPID) field(i int) string {
	if fields := strings.Split(string(u), ":"); i < len(fields) {
		return fields[i]
	}
	return ""
}

// Node is where the task runs.
func (u UPID) Node() string { return u.field(1) }

// Type is the kind of task, such as "qmclone" or "hastop".
func (u UPID) Type() string { return u.field(5) }

func (u UPID) path(leaf string) string {
	return "/nodes/" + url.PathEscape(u.Node()) + "/tasks/" + url.PathEscape(string(u)) + "/" + leaf
}

// TaskStatus is the state of a task.
type TaskStatus struct{ Status, ExitStatus string }

// Ended reports whether the task is over.
func (s TaskStatus) Ended() bool { return s.Status == "stopped" }

// Warned reports whether the task succeeded with warnings.
func (s TaskStatus) Warned() bool { return strings.HasPrefix(s.ExitStatus, "WARNINGS:") }

// Succeeded reports whether the task did its job, with or without warnings.
func (s TaskStatus) Succeeded() bool { return s.ExitStatus == "OK" || s.Warned() }

// TaskError is a task that failed.
type TaskError struct {
	UPID       UPID
	ExitStatus string
	Log        []string
}

func (e *TaskError) Error() string {
	text := fmt.Sprintf("task %s on %s failed: %s", e.UPID.Type(), e.UPID.Node(), oneLine(e.ExitStatus))
	if tail := e.Log[max(0, len(e.Log)-quotedLogLines):]; len(tail) > 0 {
		text += " (task log: " + oneLine(strings.Join(tail, " | ")) + ")"
	}
	return text
}

// IsWorkerLost reports whether a task died without cleaning up after itself.
func IsWorkerLost(err error) bool { return Says(err, workerLost) }

// TaskStatus asks the task's node.
func (c *Client) TaskStatus(ctx context.Context, task UPID) (TaskStatus, error) {
	return get[TaskStatus](ctx, c, task.path("status"), nil)
}

// TaskLog returns what the task printed.
func (c *Client) TaskLog(ctx context.Context, task UPID) ([]string, error) {
	rows, err := get[[]struct{ T string }](ctx, c, task.path("log"), url.Values{"limit": {strconv.Itoa(maxLogLines)}})
	lines := make([]string, len(rows))
	for i, row := range rows {
		lines[i] = row.T
	}
	return lines, err
}

// RunningClones lists the clones that the token has under way from a node. They do not say which VMID they make.
func (c *Client) RunningClones(ctx context.Context, node string) ([]UPID, error) {
	return c.tasks(ctx, node, url.Values{"source": {"active"}, "typefilter": {"qmclone"}, "limit": {"1000"}})
}

// Destroys lists the token's attempts to destroy a VMID on a node, running or ended, newest first.
func (c *Client) Destroys(ctx context.Context, vm VM) ([]UPID, error) {
	return c.tasks(ctx, vm.Node, url.Values{"source": {"all"}, "typefilter": {"qmdestroy"}, "vmid": {strconv.Itoa(vm.ID)}})
}

func (c *Client) tasks(ctx context.Context, node string, query url.Values) ([]UPID, error) {
	rows, err := get[[]struct{ UPID UPID }](ctx, c, "/nodes/"+url.PathEscape(node)+"/tasks", query)
	var tasks []UPID
	for _, row := range rows {
		// With Sys.Audit the list has everybody's tasks.
		if strings.EqualFold(row.UPID.field(7), c.token.id) {
			tasks = append(tasks, row.UPID)
		}
	}
	return tasks, err
}
