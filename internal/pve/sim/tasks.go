package sim

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const tasksKeptPerNode = 20000

var (
	errKilled      = errors.New("unexpected status")
	errInterrupted = errors.New("received interrupt")
	upidForm       = regexp.MustCompile(`^UPID:[^:]+:[0-9A-Fa-f]{8}:[0-9A-Fa-f]{8,9}:[0-9A-Fa-f]{8}:[^:\s]+:[^:\s]*:[^:\s]+:$`)
)

type task struct {
	*call
	upid, kind     string
	subject        int // the VM that it acts on: for a clone, the new one
	pid, pstart    int
	started, ended time.Time
	life           context.Context
	interrupt      context.CancelCauseFunc
	done           chan struct{}
	lines          []string
	warnings       int
	exit           string // empty while it runs
}

// fork starts a task, which outlives the call.
func (r *call) fork(kind string, body func(*task) error) *task {
	r.lastPID++
	t := &task{
		call: r, kind: kind, subject: r.vmid, pid: r.lastPID, started: time.Now(), done: make(chan struct{}),
		pstart: int(time.Since(r.born) / (10 * time.Millisecond)),
	}
	t.life, t.interrupt = context.WithCancelCause(r.ctx)
	t.upid = fmt.Sprintf("UPID:%s:%08X:%08X:%08X:%s:%d:%s:", r.here.name, t.pid, t.pstart, t.started.Unix(), kind, r.vmid, r.token.ID)
	r.tasks[t.upid] = t
	r.here.tasks = append(r.here.tasks, t)
	for len(r.here.tasks) > tasksKeptPerNode && r.here.tasks[0].exit != "" {
		delete(r.tasks, r.here.tasks[0].upid)
		r.here.tasks = r.here.tasks[1:]
	}
	r.spawn(func() {
		err := t.sleep(t.life, t.lat.TaskStart)
		if err == nil {
			err = body(t)
		}
		t.finish(err)
	})
	return t
}

// forkLocked starts a task that holds the VM's file lock throughout.
func (r *call) forkLocked(kind string, body func(*task) error) *task {
	return r.fork(kind, func(t *task) error {
		return t.withLock(t.life, t.vmLock(t.here.name, t.vmid), func() error { return body(t) })
	})
}

func (t *task) finish(err error) {
	switch {
	case t.killed():
		t.exit = errKilled.Error()
	case err != nil:
		t.exit = err.Error()
		t.logf("TASK ERROR: %s", t.exit)
	case t.warnings > 0:
		t.exit = fmt.Sprintf("WARNINGS: %d", t.warnings)
		t.logf("TASK %s", t.exit)
	default:
		t.exit = "OK"
		t.logf("TASK OK")
	}
	t.ended = time.Now()
	t.interrupt(nil)
	close(t.done)
}

func (t *task) killed() bool { return errors.Is(context.Cause(t.life), errKilled) }

func (t *task) logf(format string, args ...any) {
	t.lines = append(t.lines, fmt.Sprintf(format, args...))
}

func (t *task) warnf(format string, args ...any) {
	t.warnings++
	t.logf("WARN: "+format, args...)
}

// work takes the task's time. Each task calls it once, and that is where a TaskFault strikes.
func (t *task) work(d time.Duration) error {
	fault := t.taskFault(t)
	if fault.Kill {
		t.interrupt(errKilled)
	}
	if err := t.sleep(t.life, d+fault.Delay); err != nil {
		return err
	}
	if fault.Warning != "" {
		t.warnf("%s", fault.Warning)
	}
	if fault.Error != "" {
		return fail("%s", fault.Error)
	}
	return nil
}

func (t *task) row() object {
	user, name, _ := strings.Cut(t.token.ID, "!")
	return object{
		"upid": t.upid, "node": t.here.name, "type": t.kind, "id": strconv.Itoa(t.vmid), "user": user, "tokenid": name,
		"pid": t.pid, "pstart": t.pstart, "starttime": t.started.Unix(),
	}
}

// findTask returns the caller's own task, or another's if the caller has the privilege on its node.
func (r *call) findTask(privilege string) (*task, error) {
	upid := r.args.str("upid")
	if !upidForm.MatchString(upid) {
		return nil, badParam("upid", "unable to parse worker upid")
	}
	if !strings.HasSuffix(upid, ":"+r.token.ID+":") {
		if err := r.require("/nodes/"+r.here.name, privilege); err != nil {
			return nil, err
		}
	}
	t := r.tasks[upid]
	if t == nil || t.here != r.here {
		return nil, badParam("upid", "no such task")
	}
	return t, nil
}

func (r *call) taskStatus() (any, error) {
	t, err := r.findTask("Sys.Audit")
	if err != nil {
		return nil, err
	}
	row := t.row()
	row["status"] = "running"
	if t.exit != "" {
		row["status"], row["exitstatus"] = "stopped", t.exit
	}
	return row, nil
}

func (r *call) paged(rows []object) page {
	limit := 50
	if r.args.has("limit") {
		limit = r.args.int("limit")
	}
	shown := rows[min(r.args.int("start"), len(rows)):]
	if limit > 0 {
		shown = shown[:min(limit, len(shown))]
	}
	return page{shown, len(rows)}
}

func (r *call) taskLog() (any, error) {
	t, err := r.findTask("Sys.Audit")
	if err != nil {
		return nil, err
	}
	rows := []object{{"n": 1, "t": "no content"}}
	for i, line := range t.lines {
		rows = append(rows[:i], object{"n": i + 1, "t": line})
	}
	return r.paged(rows), nil
}

func (r *call) abortTask() (any, error) {
	t, err := r.findTask("Sys.Modify")
	if err == nil {
		t.interrupt(errInterrupted)
	}
	return nil, err
}

func (r *call) listTasks() (any, error) {
	auditor, source := r.may("/nodes/"+r.here.name, "Sys.Audit"), r.args.str("source")
	var rows []object
	for _, t := range slices.Backward(r.here.tasks) {
		running := t.exit == ""
		switch {
		case source != "all" && running != (source == "active"),
			!auditor && t.token != r.token,
			r.args.has("typefilter") && t.kind != r.args.str("typefilter"),
			r.args.has("vmid") && t.vmid != r.vmid,
			!strings.Contains(t.token.ID, r.args.str("userfilter")),
			r.args.on("errors") && (running || t.exit == "OK"),
			t.started.Unix() < int64(r.args.int("since")),
			r.args.has("until") && t.started.Unix() > int64(r.args.int("until")):
			continue
		}
		row := t.row()
		row["status"] = "RUNNING"
		if !running {
			row["status"], row["endtime"] = t.exit, t.ended.Unix()
		}
		rows = append(rows, row)
	}
	return r.paged(rows), nil
}
