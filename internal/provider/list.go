package provider

import (
	"encoding/binary"
	"math"
	"slices"
	"sort"
)

// Filter narrows a List.
type Filter struct {
	// States are those wanted; none means all.
	States []State
	// Limit caps the page if it is positive.
	Limit int
	// Since is the cursor of an earlier List. Anything else is ignored.
	Since []byte
}

// List returns machines, and a cursor that yields the rest of them and then those that have changed since.
func (p *Provider) List(filter Filter) (machines []*Machine, cursor []byte) {
	return p.fleet.list(filter)
}

// span is the revisions above After, up to and including Through. A cursor is the spans still to visit.
type span struct{ After, Through uint64 }

const (
	forever  = math.MaxUint64
	maxSpans = 3
)

func (f *fleet) list(filter Filter) ([]*Machine, []byte) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	spans := f.decodeCursor(filter.Since)
	// Callers who ask for a few free machines should not all be sent to the same ones.
	rotates := spans == nil && filter.Limit > 0 && len(filter.States) > 0
	if rotates {
		start := f.rotation.Load()
		spans = []span{{start, f.revision}, {0, start}, {f.revision, forever}}
	} else if spans == nil {
		spans = []span{{0, forever}}
	}

	var page []*Machine
	for i, s := range spans {
		first := sort.Search(len(f.changes), func(j int) bool { return f.changes[j].revision > s.After })
		for _, c := range f.changes[first:] {
			if c.revision > s.Through {
				break
			}
			if c.outdated() || len(filter.States) > 0 && !slices.Contains(filter.States, c.entry.machine.State) {
				continue
			}
			if page = append(page, c.entry.machine); len(page) == filter.Limit {
				if rotates {
					f.rotation.Store(c.revision)
				}
				spans[i].After = c.revision
				return page, f.encodeCursor(spans[i:])
			}
		}
	}
	return page, f.encodeCursor([]span{{f.revision, forever}})
}

// encodeCursor includes the latest revision so that even a mid-walk cursor differs after any change.
func (f *fleet) encodeCursor(spans []span) []byte {
	cursor := binary.BigEndian.AppendUint64(nil, f.run)
	cursor = binary.BigEndian.AppendUint64(cursor, f.revision)
	for _, s := range spans {
		cursor = binary.BigEndian.AppendUint64(cursor, s.After)
		cursor = binary.BigEndian.AppendUint64(cursor, s.Through)
	}
	return cursor
}

// decodeCursor returns nil for a cursor that this process did not issue.
func (f *fleet) decodeCursor(cursor []byte) []span {
	const pair = 16
	count := len(cursor)/pair - 1
	if len(cursor)%pair != 0 || count < 1 || count > maxSpans || binary.BigEndian.Uint64(cursor) != f.run {
		return nil
	}
	spans := make([]span, 0, count)
	for bytes := range slices.Chunk(cursor[pair:], pair) {
		spans = append(spans, span{binary.BigEndian.Uint64(bytes), binary.BigEndian.Uint64(bytes[8:])})
	}
	return spans
}
