package provider

import (
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"drover/internal/store"
	"drover/internal/wait"
)

const (
	maxEvents = 20_000
	// History is written behind the work, so that it costs a transition nothing. A crash loses this much of it.
	historyLag   = time.Second
	eventsInPage = 200
)

// Event is a finished transition, or something else that happened to a machine.
type Event struct {
	Machine string `json:"machine"`
	// What is a Kind, or Adopted, Moved or Retired.
	What      string        `json:"what"`
	Operation string        `json:"operation,omitempty"`
	Began     time.Time     `json:"began"`
	Took      time.Duration `json:"took,omitempty"`
	Steps     []Step        `json:"steps,omitempty"`
	Detail    string        `json:"detail,omitempty"`
	Error     string        `json:"error,omitempty"`
}

// Step is a backend operation within a transition. Those from before a restart are not known.
type Step struct {
	Name   string        `json:"name"`
	Took   time.Duration `json:"took"`
	Failed bool          `json:"failed,omitempty"`
}

// history is the latest events of the whole fleet. It is stored in pages, of which only the last ones change.
type history struct {
	mu        sync.Mutex
	pages     [][]Event
	firstPage int // the number of pages[0]
	// The pages from firstStored up to firstPage are stored and dropped; those from firstDirty on are not stored as they are.
	firstStored, firstDirty int
	dirty                   bool
}

func historyKey(page int) string { return fmt.Sprintf("%s%012d", historyPrefix, page) }

func (p *Provider) loadHistory() error {
	h := &p.history
	err := scan(p.cfg.Store, historyPrefix, func(number string, page *[]Event) error {
		if h.pages = append(h.pages, *page); len(h.pages) > 1 {
			return nil
		}
		_, err := fmt.Sscanf(number, "%d", &h.firstPage)
		return err
	})
	h.firstStored, h.firstDirty = h.firstPage, h.firstPage+max(len(h.pages)-1, 0)
	return err
}

func (p *Provider) record(event Event) {
	h := &p.history
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.pages) == 0 || len(h.pages[len(h.pages)-1]) == eventsInPage {
		h.pages = append(h.pages, nil)
	}
	if len(h.pages) > maxEvents/eventsInPage {
		h.pages, h.firstPage = slices.Delete(h.pages, 0, 1), h.firstPage+1
	}
	last := &h.pages[len(h.pages)-1]
	*last, h.dirty = append(*last, event), true
}

// History returns what is remembered of a machine and of its slot's other machines, oldest first.
func (p *Provider) History(id string) (events []Event) {
	slot, _ := splitID(id)
	p.history.mu.Lock()
	defer p.history.mu.Unlock()
	for _, page := range p.history.pages {
		for _, event := range page {
			if other, _ := splitID(event.Machine); other == slot {
				events = append(events, event)
			}
		}
	}
	return events
}

func (p *Provider) keepHistory() {
	for wait.Sleep(p.running, historyLag) == nil {
		_ = p.insist(p.running, p.saveHistory) // Stop tries once more
	}
}

// saveHistory has one caller at a time.
func (p *Provider) saveHistory() error {
	h := &p.history
	h.mu.Lock()
	first, dirty := max(h.firstDirty, h.firstPage), h.dirty
	pages, keptFrom := slices.Clone(h.pages[first-h.firstPage:]), h.firstPage
	h.dirty = false
	h.mu.Unlock()
	if !dirty {
		return nil
	}
	var changes []store.Change
	for page := h.firstStored; page < keptFrom; page++ {
		changes = append(changes, store.Change{Key: historyKey(page)})
	}
	for i, page := range pages {
		value, _ := json.Marshal(page) // nothing in it can fail to encode
		changes = append(changes, store.Change{Key: historyKey(first + i), Value: value})
	}
	if err := store.CommitInPieces(p.cfg.Store, changes); err != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.dirty = true
		return fmt.Errorf("save the history: %w", err)
	}
	h.firstStored, h.firstDirty = keptFrom, first+len(pages)-1
	return nil
}
