package store

import (
	"runtime"
	"sync"
)

// grouper lets concurrent commits share one write, so that a burst costs a few syncs and a lone commit never waits.
type grouper struct {
	write func([]Change) error

	writing sync.Mutex // held by the leader of the group being written
	mu      sync.Mutex
	forming *group
}

type group struct {
	changes []Change
	done    chan struct{}
	err     error
}

// commit joins the group that is forming. Its first member leads: it waits for the previous write, then writes for all.
func (g *grouper) commit(changes []Change) error {
	g.mu.Lock()
	leads := g.forming == nil
	if leads {
		g.forming = &group{done: make(chan struct{})}
	}
	mine := g.forming
	mine.changes = append(mine.changes, changes...)
	g.mu.Unlock()

	if !leads {
		<-mine.done
		return mine.err
	}
	g.writing.Lock()
	defer g.writing.Unlock()
	runtime.Gosched() // lets those who are about to commit join
	g.mu.Lock()
	g.forming = nil
	g.mu.Unlock()
	mine.err = g.write(mine.changes)
	close(mine.done)
	return mine.err
}
