package network

import (
	"errors"
	"fmt"
	"os"

	"drover/internal/host/link"
)

// pass is one walk over part of a plan. Checking and repairing are the same walk, so that whatever a check finds,
// a repair mends. After an error, a pass changes nothing more.
type pass struct {
	plan      VPC
	repair    bool
	host, vpc place
	problems  []string
	err       error
}

// place is a namespace, and the words that locate a problem in it.
type place struct {
	*link.Namespace
	suffix string
}

// wrong notes a problem and, when repairing, runs the remedy. It reports whether the problem is now gone.
func (p *pass) wrong(remedy func() error, format string, args ...any) bool {
	if p.err != nil {
		return false
	}
	problem := fmt.Sprintf(format, args...)
	p.problems = append(p.problems, problem)
	return p.repair && p.ok(remedy(), "%s; putting that right", problem)
}

// ok reports whether the pass can go on, and ends it if err is not nil.
func (p *pass) ok(err error, format string, args ...any) bool {
	if p.err == nil && err != nil {
		p.err = fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), err)
	}
	return p.err == nil
}

func (h *Host) walk(p *pass, ns *os.File, steps func(*pass)) error {
	host, err := h.openHome()
	if err != nil {
		return err
	}
	defer host.Close()
	vpc, err := link.Open(ns)
	if err != nil {
		return fmt.Errorf("cannot enter netns: %w", err)
	}
	defer vpc.Close()
	p.host, p.vpc = place{host, " (host)"}, place{vpc, " (in netns)"}
	steps(p)
	return p.err
}

// ensure repairs the namespace and its filter, and then takes the steps: no link comes up unfiltered.
func (h *Host) ensure(v VPC, steps func(*pass)) error {
	ns, err := h.establish(v)
	if err != nil {
		return err
	}
	return h.walk(&pass{plan: v, repair: true}, ns, func(p *pass) {
		p.namespace()
		p.writeFilter()
		if p.err == nil {
			steps(p)
		}
	})
}

// check reports what the steps find, or missing if the namespace has not its name.
func (h *Host) check(v VPC, missing string, steps func(*pass)) []string {
	ns, name, err := h.locate(v)
	switch {
	case err != nil:
		return []string{"cannot enter netns: " + err.Error()}
	case name == foreign:
		return []string{fmt.Sprintf("%s (%s): something else has taken its name", missing, h.path(v.Name))}
	case name != bound:
		return []string{fmt.Sprintf("%s (%s)", missing, h.path(v.Name))}
	}
	p := &pass{plan: v}
	if err := h.walk(p, ns, steps); err != nil {
		return append(p.problems, err.Error())
	}
	return p.problems
}

// ifPresent takes the steps if the VPC has a namespace, named or not.
func (h *Host) ifPresent(v VPC, steps func(*pass)) error {
	ns, err := h.Namespace(v)
	if errors.Is(err, errNoNamespace) {
		return nil
	}
	if err != nil {
		return err
	}
	defer ns.Close()
	return h.walk(&pass{plan: v, repair: true}, ns, steps)
}
