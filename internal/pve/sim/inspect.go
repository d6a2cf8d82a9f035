package sim

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"drover/internal/pve/sim/guest"
)

// VM is a snapshot of a VM, template or container, whatever any token may see.
type VM struct {
	VMID      int
	Node      string
	Pool      string
	Running   bool
	Container bool
	Template  bool
	HA        bool
	Config    map[string]string // in force now, without pending changes
}

func (c *Cluster) snapshot(v *vm) VM {
	return VM{
		VMID: v.id, Node: v.node, Pool: v.pool, Running: v.running, Container: v.container,
		Template: v.config.template(), HA: c.haManaged(v.id), Config: maps.Clone(v.config),
	}
}

// VM returns one VM, template or container.
func (c *Cluster) VM(vmid int) (VM, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if v := c.vms[vmid]; v != nil {
		return c.snapshot(v), true
	}
	return VM{}, false
}

// VMs returns everything but the templates, by VMID.
func (c *Cluster) VMs() []VM {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(each(c.sortedVMs(), c.snapshot), func(v VM) bool { return v.Template })
}

// Guest returns the inside of a VM, or nil if it was never started.
func (c *Cluster) Guest(vmid int) guest.Guest {
	c.mu.Lock()
	defer c.mu.Unlock()
	if v := c.vms[vmid]; v != nil {
		return v.guest
	}
	return nil
}

// Volumes returns every volume that is not a template's, by ID.
func (c *Cluster) Volumes() []Volume {
	c.mu.Lock()
	defer c.mu.Unlock()
	var all []Volume
	for _, volume := range c.volumes {
		if owner := c.vms[volume.Owner]; owner == nil || !owner.config.template() {
			all = append(all, *volume)
		}
	}
	slices.SortFunc(all, func(a, b Volume) int { return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Node, b.Node)) })
	return all
}

// Task is a snapshot of a task.
type Task struct {
	UPID, Type, Node string
	VMID             int    // for a clone, the new VM's
	ExitStatus       string // empty while it runs
	Log              []string
}

// Tasks returns the tasks, oldest first.
func (c *Cluster) Tasks() []Task {
	c.mu.Lock()
	defer c.mu.Unlock()
	return each(slices.SortedFunc(maps.Values(c.tasks), func(a, b *task) int { return a.pid - b.pid }), func(t *task) Task {
		return Task{UPID: t.upid, Type: t.kind, Node: t.here.name, VMID: t.subject, ExitStatus: t.exit, Log: slices.Clone(t.lines)}
	})
}

// Request is an API call that was received.
type Request struct {
	Time   time.Time
	Method string
	Path   string // below /api2/json
	Route  string // such as /nodes/{node}/qemu/{vmid}/clone
	Via    string // the node whose listener took it
	Node   string // the node in its path
	VMID   int
	Token  string     // the token's ID
	Params url.Values // without content and input-data
	Status int
}

// Match selects requests. An empty field matches all.
type Match struct {
	Method string
	Path   string // the end of the path or of the route, such as "/clone", "/agent/exec" or "/qemu/{vmid}"
	Node   string
	VMID   int
	Token  string             // a token's ID
	Where  func(Request) bool // must not call the Cluster
}

func (m Match) matches(r Request) bool {
	return cmp.Or(m.Method, r.Method) == r.Method && cmp.Or(m.Node, r.Node) == r.Node &&
		cmp.Or(m.VMID, r.VMID) == r.VMID && cmp.Or(m.Token, r.Token) == r.Token &&
		(strings.HasSuffix(r.Path, m.Path) || strings.HasSuffix(r.Route, m.Path)) && (m.Where == nil || m.Where(r))
}

const requestsKept = 20000

type requestLog struct {
	recent []Request
	counts map[countKey]int
}

type countKey struct{ token, call string }

func (l *requestLog) add(r Request, err error) {
	r.Status = http.StatusOK
	if err != nil {
		r.Status = asAPIError(err).status
	}
	if l.counts == nil {
		l.counts = map[countKey]int{}
	}
	l.counts[countKey{r.Token, r.Method + " " + r.Route}]++
	l.recent = append(l.recent[max(len(l.recent)+1-requestsKept, 0):], r)
}

// Requests returns the matches among the last 20,000 requests, in the order they were answered.
func (c *Cluster) Requests(m Match) []Request {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.log.recent), func(r Request) bool { return !m.matches(r) })
}

// Counts returns the number of calls by "METHOD route" that a token made, or with an empty ID that all did.
func (c *Cluster) Counts(tokenID string) map[string]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	counts := map[string]int{}
	for key, n := range c.log.counts {
		if tokenID == "" || key.token == tokenID {
			counts[key.call] += n
		}
	}
	return counts
}

// ResetRequests empties Requests and Counts.
func (c *Cluster) ResetRequests() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.log = requestLog{}
}
