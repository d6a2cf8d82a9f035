package proxmox

import (
	"context"
	"sync"
)

// gates bounds how many callers work on each key at once. They enter in order of arrival.
type gates struct {
	width int
	mu    sync.Mutex
	slots map[string]chan struct{}
}

func (g *gates) enter(ctx context.Context, key string) (leave func(), err error) {
	g.mu.Lock()
	if g.slots == nil {
		g.slots = map[string]chan struct{}{}
	}
	slots, ok := g.slots[key]
	if !ok {
		slots = make(chan struct{}, g.width)
		g.slots[key] = slots
	}
	g.mu.Unlock()

	select {
	case slots <- struct{}{}:
		return func() { <-slots }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
