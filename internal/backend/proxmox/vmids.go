package proxmox

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"

	"drover/internal/backend"
	"drover/internal/pve"
)

// defaultSpan is how far above the cluster's next free VMID a burst may go when no range is set.
const defaultSpan = 100_000

// VMIDRange includes both ends. It is a flag value, written "FIRST-LAST".
type VMIDRange struct{ First, Last int }

func (r VMIDRange) String() string {
	if r == (VMIDRange{}) {
		return ""
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

// Set reads the form that String writes.
func (r *VMIDRange) Set(text string) error {
	if strings.TrimSpace(text) == "" {
		*r = VMIDRange{}
		return nil
	}
	from, to, _ := strings.Cut(text, "-")
	first, errFirst := strconv.Atoi(strings.TrimSpace(from))
	last, errLast := strconv.Atoi(strings.TrimSpace(to))
	if errFirst != nil || errLast != nil || first < pve.MinVMID || last < first || last > pve.MaxVMID {
		return fmt.Errorf("want FIRST-LAST between %d and %d, such as 5000-5999", pve.MinVMID, pve.MaxVMID)
	}
	*r = VMIDRange{first, last}
	return nil
}

// Type names the value in a flag's help.
func (*VMIDRange) Type() string { return "first-last" }

// vmids keeps this process from racing itself for an id, since Proxmox reserves none.
type vmids struct {
	mu sync.Mutex
	// held counts the operations at work on each id.
	held map[int]int
	// used is a hint that saves asking about ids which were taken when last seen.
	used map[int]bool
}

func (v *vmids) lock() (unlock func()) {
	v.mu.Lock()
	if v.held == nil {
		v.held, v.used = map[int]int{}, map[int]bool{}
	}
	return v.mu.Unlock
}

// hold keeps an id from being claimed, and returns how many others hold it.
func (v *vmids) hold(id int) (others int) {
	defer v.lock()()
	v.held[id]++
	return v.held[id] - 1
}

func (v *vmids) release(id int) {
	defer v.lock()()
	if v.held[id]--; v.held[id] == 0 {
		delete(v.held, id)
	}
}

func (v *vmids) holders(id int) int {
	defer v.lock()()
	return v.held[id]
}

func (v *vmids) note(id int, used bool) {
	defer v.lock()()
	v.used[id] = used
}

func (v *vmids) setUsed(ids iter.Seq[int]) {
	defer v.lock()()
	clear(v.used)
	for id := range ids {
		v.used[id] = true
	}
}

// claim holds the first likely id at or after from, going round to the start of the range.
func (v *vmids) claim(within VMIDRange, from int, tried map[int]bool) (id int, ok bool) {
	defer v.lock()()
	size := within.Last - within.First + 1
	for i := range size {
		id := within.First + (from-within.First+i)%size
		if v.held[id] == 0 && !v.used[id] && !tried[id] {
			v.held[id]++
			return id, true
		}
	}
	return 0, false
}

// reserveVMID returns a free id, which the caller must release.
func (b *Backend) reserveVMID(ctx context.Context) (int, error) {
	within := b.config.VMIDs
	if within == (VMIDRange{}) {
		next, err := b.api.NextID(ctx)
		if err != nil {
			return 0, err
		}
		if b.vmids.hold(next) == 0 {
			return next, nil
		}
		b.vmids.release(next)
		within = VMIDRange{next, min(next+defaultSpan, pve.MaxVMID)}
	}

	tried := map[int]bool{}
	for from, relisted := within.First, false; ; {
		id, ok := b.vmids.claim(within, from, tried)
		if !ok && relisted {
			return 0, backend.Final(fmt.Errorf("no free VMID in %s: widen --proxmox-vmid-range or remove VMs", within))
		}
		if !ok {
			if _, err := b.list(ctx); err != nil {
				return 0, err
			}
			relisted = true
			continue
		}
		free, err := b.api.IsFree(ctx, id)
		if free {
			return id, nil
		}
		b.vmids.release(id)
		if err != nil {
			return 0, err
		}
		tried[id] = true
		b.vmids.note(id, true)
		// Guests that the token cannot see come in long runs, which a jump gets past in one call.
		from = within.First + rand.N(within.Last-within.First+1)
	}
}
