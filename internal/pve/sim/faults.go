package sim

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"
)

// Disconnect, as a Fault's Status, closes the connection without a reply.
const Disconnect = -1

// Schedule says which of a fault's matches it strikes. The zero value strikes all.
type Schedule struct {
	Skip   int     // lets this many matches pass first
	Times  int     // then strikes at most this many
	Chance float64 // strikes each with this probability, drawn from Seed
	Seed   uint64
}

// Fault disturbs the requests that it matches, once they have passed the permission check.
type Fault struct {
	Match
	Schedule
	Status  int           // 595, 596, 500, any other, or Disconnect; zero leaves the reply alone
	Message string        // the reason phrase; 595, 596 and 599 default to their usual ones
	After   bool          // executes the request first, so that only its reply is lost
	Delay   time.Duration // before the request, or with After before the reply
	Hook    func(Request) // runs at the same point; it may block, and may call the Cluster
}

// TaskFault disturbs tasks in mid-work, while they hold their locks. A clone is struck once its stub exists.
type TaskFault struct {
	Type string // qmclone, qmstart, qmstop, qmdestroy and so on; empty matches all
	VMID int    // for a clone, the new VM's; zero matches all
	Schedule
	Delay   time.Duration
	Warning string // makes it end "WARNINGS: 1"
	Error   string // makes it fail, after cleaning up
	Kill    bool   // kills its worker: no clean-up, and "unexpected status"
}

// Injection is a fault in force.
type Injection struct {
	cluster    *Cluster
	schedule   Schedule
	dice       *rand.Rand
	seen, hits int
	request    *Fault
	task       *TaskFault
}

// Inject puts a request fault in force. Where several match, the oldest strikes.
func (c *Cluster) Inject(f Fault) *Injection {
	return c.inject(&Injection{schedule: f.Schedule, request: &f})
}

// InjectTask puts a task fault in force.
func (c *Cluster) InjectTask(f TaskFault) *Injection {
	return c.inject(&Injection{schedule: f.Schedule, task: &f})
}

func (c *Cluster) inject(i *Injection) *Injection {
	i.cluster, i.dice = c, rand.New(rand.NewPCG(i.schedule.Seed, 0))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.injections = append(c.injections, i)
	return i
}

// Hits returns how often the fault has struck.
func (i *Injection) Hits() int {
	i.cluster.mu.Lock()
	defer i.cluster.mu.Unlock()
	return i.hits
}

// Remove ends the fault.
func (i *Injection) Remove() {
	c := i.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	c.injections = slices.DeleteFunc(c.injections, func(other *Injection) bool { return other == i })
}

func (i *Injection) strikes() bool {
	s := i.schedule
	if i.seen++; i.seen <= s.Skip || s.Times > 0 && i.hits >= s.Times || s.Chance > 0 && i.dice.Float64() >= s.Chance {
		return false
	}
	i.hits++
	return true
}

func (c *Cluster) taskFault(t *task) TaskFault {
	for _, i := range c.injections {
		if f := i.task; f != nil && cmp.Or(f.Type, t.kind) == t.kind && cmp.Or(f.VMID, t.subject) == t.subject && i.strikes() {
			return *f
		}
	}
	return TaskFault{}
}

func (c *Cluster) withFault(r Request, execute func() (any, error)) (data any, err error) {
	found := slices.IndexFunc(c.injections, func(i *Injection) bool { return i.request != nil && i.request.matches(r) && i.strikes() })
	if found < 0 {
		return execute()
	}
	f := c.injections[found].request
	if f.After {
		data, err = execute()
	}
	if f.Hook != nil {
		c.unlocked(func() { f.Hook(r) })
	}
	switch closed := c.sleep(c.ctx, f.Delay); {
	case closed != nil || f.Status == Disconnect:
		return nil, errHangUp
	case f.Status >= statusUnreachable:
		return nil, hopError(f.Status, f.Message)
	case f.Status != 0:
		return nil, &apiError{status: f.Status, message: cmp.Or(f.Message, "injected fault")}
	case f.After:
		return data, err
	}
	return execute()
}
