package campaign

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"drover/internal/provider"
	"drover/internal/pve/sim/scripted"
)

// account is what the shard has been told of one machine id.
type account struct {
	// shown is the machine as last listed or acknowledged, and shownBy the process that did so.
	shown   *provider.Machine
	shownBy *process
	// doubtful are the requests since then that got no clear answer, and so may have taken effect.
	doubtful []provider.Request
	// mark is the highest fencing token that is known to have been accepted.
	mark    provider.Token
	retired bool
	// guest is the one inside its VM, and resets how often that had left a cluster when it last joined one.
	guest  *guest
	resets int
}

func (r *run) machines() []*provider.Machine {
	machines, _ := r.process.List(provider.Filter{})
	return machines
}

func (r *run) ids() []string { return slices.Sorted(maps.Keys(r.ledger)) }

// requestAtRandom mostly asks for a machine's next step, and sometimes for a repeat or for what it cannot do.
func (r *run) requestAtRandom() {
	if !r.observe() {
		return
	}
	ids := slices.DeleteFunc(r.ids(), func(id string) bool { return r.ledger[id].retired })
	if len(ids) == 0 {
		return
	}
	m := r.ledger[pick(r.dice, ids...)].shown
	switch {
	case r.dice.chance(0.15):
		r.request(m, pick(r.dice, provider.Create, provider.Configure, provider.Drain, provider.Delete))
	case m.State == provider.Speculative:
		r.request(m, provider.Create)
	case m.State == provider.Idle:
		r.request(m, pick(r.dice, provider.Configure, provider.Configure, provider.Delete))
	case m.State == provider.Configured:
		r.request(m, provider.Drain)
	case m.State == provider.Failed && r.dice.chance(0.2):
		r.recycle(m)
	}
}

func (r *run) request(m *provider.Machine, kind provider.Kind) {
	r.sequence++
	a := r.ledger[m.ID]
	req := provider.Request{Kind: kind, MachineID: m.ID, Token: provider.Token{Shard: "shard", Epoch: 1, Sequence: r.sequence}, Grace: 5 * time.Second}
	if kind == provider.Configure {
		req.Cluster, req.Metadata = pick(r.dice, "blue", "green"), map[string]string{"request": fmt.Sprint(r.sequence)}
		req.Blob = r.hook()
		if m.State == provider.Idle && a.guest != nil {
			r.delayReadiness(a.guest)
		}
	}
	ack, err := r.process.Begin(req)
	r.notef("SHARD %s %s (%d): %v", kind, m.ID, r.sequence, err)
	switch {
	case r.process.dead():
		a.doubtful = append(a.doubtful, req)
	case err == nil:
		r.count("acknowledgements")
		a.mark, a.doubtful = req.Token, append(a.doubtful, req)
		if ack.Last.Kind != kind {
			r.violatef("false acknowledgement: %s of %s got the id of a %s", kind, m.ID, ack.Last.Kind)
		}
		r.see(ack)
	case errors.Is(err, provider.ErrWrongState), errors.Is(err, provider.ErrNotFound):
		a.mark = req.Token
	case errors.Is(err, provider.ErrFenced):
		r.violatef("fresh token refused: %v", err)
	default:
		a.doubtful = append(a.doubtful, req)
	}
}

// hook is a bootstrap that takes a while. In the storm a few fail, leaving no means to join.
func (r *run) hook() []byte {
	end := fmt.Sprintf("kubeadm join && echo done %d >>%s", r.sequence, hookLog)
	if r.storming.Err() == nil && r.dice.chance(0.05) {
		end = "rm -f /etc/kubernetes/kubelet.conf; exit 1"
	}
	return fmt.Appendf(nil, "echo start %d >>%s\nsleep %d\n%s\n", r.sequence, hookLog, pick(r.dice, 0, 1, 3, 10), end)
}

func (r *run) delayReadiness(g *guest) {
	if r.dice.chance(0.3) {
		g.UpdateNode(func(n *scripted.NodeState) { n.NotReady = "no network plugin" })
		time.AfterFunc(r.dice.upTo(10*time.Second), func() { g.UpdateNode(func(n *scripted.NodeState) { n.NotReady = "" }) })
	}
}

// schedulePod puts a workload on a new node. In the storm, some resist eviction for a while.
func (r *run) schedulePod(g *guest) {
	pod := scripted.Pod{Namespace: "default", Name: "web", Owner: "ReplicaSet", Protected: r.storming.Err() == nil && r.dice.chance(0.2)}
	g.UpdateNode(func(n *scripted.NodeState) { n.Pods = []scripted.Pod{pod} })
	time.AfterFunc(r.dice.upTo(time.Minute), func() {
		g.UpdateNode(func(n *scripted.NodeState) {
			for i := range n.Pods {
				n.Pods[i].Protected = false
			}
		})
	})
}

func (r *run) recycle(m *provider.Machine) {
	if g := r.ledger[m.ID].guest; g != nil {
		g.excused.Store(true)
	}
	_, err := r.process.Recycle(m.ID)
	r.notef("OPERATOR recycles %s: %v", m.ID, err)
}

// checkFences replays each machine's last accepted token to a provider that has just started.
func (r *run) checkFences() {
	for _, id := range r.ids() {
		if mark := r.ledger[id].mark; mark != (provider.Token{}) {
			r.count("fence marks replayed")
			if _, err := r.process.Begin(provider.Request{Kind: provider.Drain, MachineID: id, Token: mark}); !errors.Is(err, provider.ErrFenced) {
				r.violatef("fence mark lost: %s answers %v to %+v", id, err, mark)
			}
		}
	}
}
