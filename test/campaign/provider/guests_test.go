package campaign

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	simguest "drover/internal/pve/sim/guest"
	"drover/internal/pve/sim/scripted"
)

// hookLog gets "start REQUEST" and "done REQUEST" from each bootstrap hook.
const hookLog = "/tmp/hooks"

// guests are all that ever ran.
type guests struct {
	*journal
	mu  sync.Mutex
	all []*guest
}

// guest is a scripted guest that remembers, even once destroyed, what was done to it.
type guest struct {
	*scripted.Guest
	journal *journal
	vmid    int
	// foreign says that it is not the provider's, and excused that an operator has given its workloads up.
	foreign, excused atomic.Bool
	lastLog          atomic.Pointer[string]
}

func (gs *guests) add(vmid int) simguest.Guest {
	g := &guest{Guest: scripted.New(), journal: gs.journal, vmid: vmid}
	g.UpdateNode(func(n *scripted.NodeState) { n.Pods = nil })
	g.lastLog.Store(new(""))
	gs.mu.Lock()
	defer gs.mu.Unlock()
	gs.all = append(gs.all, g)
	return g
}

func (gs *guests) list() []*guest {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	return slices.Clone(gs.all)
}

func (gs *guests) excuseAll() {
	for _, g := range gs.list() {
		g.excused.Store(true)
	}
}

func (gs *guests) checkHooksRanOnce() {
	started := map[string]bool{}
	for _, g := range gs.list() {
		for line := range strings.Lines(g.hooks()) {
			if request, ok := strings.CutPrefix(strings.TrimSpace(line), "start "); ok {
				if started[request] {
					gs.violatef("hook ran twice: that of request %s, in VM %d", request, g.vmid)
				}
				started[request] = true
				gs.count("hooks run")
			}
		}
	}
}

func (g *guest) hooks() string {
	if content, err := g.ReadFile(context.Background(), hookLog); err == nil {
		g.lastLog.Store(new(string(content)))
	}
	return *g.lastLog.Load()
}

func (g *guest) Exec(ctx context.Context, argv []string, stdin []byte) (int, error) {
	if g.foreign.Load() {
		g.journal.violatef("foreign VM touched: a command ran in %d", g.vmid)
	}
	return g.Guest.Exec(ctx, argv, stdin)
}

func (g *guest) Stop() {
	g.hooks()
	g.Guest.Stop()
}

func (g *guest) Destroy() {
	g.hooks()
	if len(g.Node().Pods) > 0 && !g.excused.Load() {
		g.journal.violatef("workload lost: VM %d was destroyed with pods on it", g.vmid)
	}
	g.Guest.Destroy()
}
