package store

import (
	"runtime"
	"sync"
)

// A group fits the default limits of an etcd transaction. A larger commit goes alone.
const (
	maxGroupChanges = 120
	maxGroupBytes   = 1 << 20
)

// Grouper lets concurrent commits share one write, so that a burst costs a few syncs and a lone commit never waits.
type Grouper struct {
	// Write is never called twice at once.
	Write func([]Change) error

	writing sync.Mutex // held by the leader of the group being written
	mu      sync.Mutex
	forming *group
}

type group struct {
	changes []Change
	bytes   int
	done    chan struct{}
	err     error
}

func sizeOf(changes []Change) (bytes int) {
	for _, change := range changes {
		bytes += len(change.Key) + len(change.Value)
	}
	return bytes
}

// Commit joins the group that is forming. Its first member leads: it waits for the previous write, then writes for all.
func (g *Grouper) Commit(changes ...Change) error {
	bytes := sizeOf(changes)
	g.mu.Lock()
	mine := g.forming
	leads := mine == nil || len(mine.changes)+len(changes) > maxGroupChanges || mine.bytes+bytes > maxGroupBytes
	if leads {
		mine = &group{done: make(chan struct{})}
		g.forming = mine
	}
	mine.changes, mine.bytes = append(mine.changes, changes...), mine.bytes+bytes
	g.mu.Unlock()

	if !leads {
		<-mine.done
		return mine.err
	}
	g.writing.Lock()
	defer g.writing.Unlock()
	runtime.Gosched() // lets those who are about to commit join
	g.mu.Lock()
	if g.forming == mine {
		g.forming = nil
	}
	g.mu.Unlock()
	mine.err = g.Write(mine.changes)
	close(mine.done)
	return mine.err
}
