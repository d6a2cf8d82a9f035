package proxmox

import (
	"context"
	"sync"
	"time"
)

// cache lets a burst of callers share one read.
type cache[K comparable, V any] struct {
	entries sync.Map // K to *cached[V]
}

type cached[V any] struct {
	turn  chan struct{}
	value V
	asked time.Time
}

// get returns a value that was asked for after the given time, and reads it if there is none.
func (c *cache[K, V]) get(ctx context.Context, key K, after time.Time, read func() (V, error)) (V, error) {
	stored, _ := c.entries.LoadOrStore(key, &cached[V]{turn: make(chan struct{}, 1)})
	entry := stored.(*cached[V])
	select {
	case entry.turn <- struct{}{}:
		defer func() { <-entry.turn }()
	case <-ctx.Done():
		var none V
		return none, ctx.Err()
	}
	if entry.asked.After(after) {
		return entry.value, nil
	}
	asked := time.Now()
	value, err := read()
	if err == nil {
		entry.value, entry.asked = value, asked
	}
	return value, err
}

func (c *cache[K, V]) forget(key K) { c.entries.Delete(key) }
