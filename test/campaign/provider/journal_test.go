package campaign

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// journal is what happened in a run.
type journal struct {
	began time.Time

	mu         sync.Mutex
	trace      []string
	violations []string
	counts     map[string]int
	// reports are what an operator would read: warnings, and the reasons of FAILED machines.
	reports []report
}

type report struct {
	at   time.Time
	text string
}

func (j *journal) notef(format string, args ...any) {
	if *showTrace {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.trace = append(j.trace, j.stamp(format, args...))
	}
}

func (j *journal) stamp(format string, args ...any) string {
	return fmt.Sprintf("%9.3f ", time.Since(j.began).Seconds()) + fmt.Sprintf(format, args...)
}

func (j *journal) violatef(format string, args ...any) {
	j.notef("VIOLATION "+format, args...)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.violations = append(j.violations, j.stamp(format, args...))
}

func (j *journal) count(name string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.counts[name]++
}

func (j *journal) add(other *journal) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for name, n := range other.counts {
		j.counts[name] += n
	}
}

func (j *journal) report(text string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.reports = append(j.reports, report{time.Now(), text})
}

// reported says whether one report, no older than since, holds all of the phrases.
func (j *journal) reported(since time.Time, phrases ...string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.ContainsFunc(j.reports, func(r report) bool {
		return !r.at.Before(since) && !slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(r.text, p) })
	})
}
