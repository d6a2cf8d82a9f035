// Package wait pauses between attempts, and stops pausing when the context ends.
package wait

import (
	"context"
	"math/rand/v2"
	"time"
)

// Sleep pauses for d. It returns the context's error if that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-timer.C:
		return nil
	}
}

// Backoff yields pauses that grow by half from Min to Max.
type Backoff struct {
	Min, Max time.Duration
	last     time.Duration
}

// Sleep takes the next pause, less up to a quarter so that callers who failed together do not return together.
func (b *Backoff) Sleep(ctx context.Context) error {
	b.last = min(max(b.last+b.last/2, b.Min), b.Max)
	return Sleep(ctx, b.last-rand.N(b.last/4+1))
}
