package provider

import (
	"reflect"
	"time"
)

const (
	// refillInterval bounds how long room in a quota goes unnoticed.
	refillInterval = 2 * time.Second
	// After a spare fails, its offering makes no new one for a time that doubles between these.
	minSparePause, maxSparePause = 10 * time.Second, 10 * time.Minute
)

// setback is an offering's run of failed spares.
type setback struct {
	pause time.Duration
	until time.Time
}

// keepPools looks after the stored spares, and keeps each offering's number of them up.
func (p *Provider) keepPools() {
	p.spares.Lock()
	wanted := len(p.spares.byID)
	for _, s := range p.spares.byID {
		p.workers.Go(func() { p.keepSpare(s) })
	}
	p.spares.Unlock()
	for _, offering := range p.cfg.Offerings {
		wanted += offering.Spares
	}
	if wanted == 0 {
		return
	}
	// The first round comes before any Create, which must not be given a spare of an outdated type.
	changed := p.refill()
	p.workers.Go(func() {
		for ; ; changed = p.refill() {
			select {
			case <-changed:
			case <-time.After(refillInterval):
			case <-p.running.Done():
				return
			}
		}
	})
}

// refill dooms the spares that are not wanted and starts those that are missing. It returns what signals the next change.
func (p *Provider) refill() (changed <-chan struct{}) {
	p.spares.Lock()
	defer p.spares.Unlock()
	available, doomed := map[*Offering]int{}, map[*Offering]int{}
	room := func(offering *Offering) int {
		return min(offering.Spares, offering.Count-p.fleet.occupied(offering)) - available[offering]
	}
	var changes []*spare
	for _, s := range p.spares.byID {
		offering := p.offeringOf(s.ID)
		switch {
		case s.Doomed:
			doomed[offering]++
		case s.Claimant != "" && p.awaits(s):
		case s.Claimant == "" && offering != nil && room(offering) > 0 && reflect.DeepEqual(s.Profile.Type, offering.Type):
			available[offering]++
		default:
			s = new(*s)
			s.Doomed, changes = true, append(changes, s)
			doomed[offering]++
		}
	}
	for _, offering := range p.offerings {
		if time.Now().Before(p.setbacks[offering].until) {
			continue
		}
		for range room(offering) - doomed[offering] {
			changes = append(changes, &spare{ID: p.idPrefix(&offering.Profile) + spareMark + randomWord(8), CreatedBy: p.newOperationID(), Profile: &offering.Profile})
		}
	}
	for _, s := range changes {
		if err := p.saveSpare(s); err != nil {
			p.cfg.Log.Error("cannot save; will try again", "err", err)
			return nil
		}
		if !s.Doomed {
			p.workers.Go(func() { p.keepSpare(s) })
		}
	}
	return p.spares.changed
}

// awaits says that a claimed spare's Create is still under way.
func (p *Provider) awaits(s *spare) bool {
	m := p.fleet.get(s.Claimant)
	return m != nil && m.moving() && m.Last.Spare == s.ID
}

func (p *Provider) noteWarming(s *spare, failure error) {
	p.spares.Lock()
	defer p.spares.Unlock()
	offering := p.offeringOf(s.ID)
	if failure == nil {
		delete(p.setbacks, offering)
		return
	}
	pause := min(max(2*p.setbacks[offering].pause, minSparePause), maxSparePause)
	p.setbacks[offering] = setback{pause, time.Now().Add(pause)}
}

// readySpares are those that no machine has claimed.
func (p *Provider) readySpares() (vms []VM) {
	p.spares.Lock()
	defer p.spares.Unlock()
	for _, s := range p.spares.byID {
		if s.Ready && s.available() {
			vms = append(vms, s.vm())
		}
	}
	return vms
}
