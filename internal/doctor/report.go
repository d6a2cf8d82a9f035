// Package doctor is what the doctors of both programs share: findings, their printing, and checks of this machine.
package doctor

import (
	"fmt"
	"slices"
)

// Level is how much a finding matters.
type Level string

const (
	// OK was checked and is sound.
	OK Level = "ok"
	// Warn works, but may surprise; or could not be checked.
	Warn Level = "warn"
	// Fail does not work, or will not.
	Fail Level = "fail"
)

// Finding is the outcome of one check.
type Finding struct {
	Level   Level  `json:"level"`
	Check   string `json:"check"`
	Message string `json:"message"`
	// Fix is for a shell, a command to a line. What no command can do is a comment.
	Fix string `json:"fix,omitempty"`
}

// Report gathers findings in order, each once.
type Report struct {
	Findings []Finding `json:"findings"`
}

func (r *Report) Add(finding Finding) {
	if !slices.Contains(r.Findings, finding) {
		r.Findings = append(r.Findings, finding)
	}
}

func (r *Report) OK(check, message string)        { r.Add(Finding{OK, check, message, ""}) }
func (r *Report) Warn(check, message, fix string) { r.Add(Finding{Warn, check, message, fix}) }
func (r *Report) Fail(check, message, fix string) { r.Add(Finding{Fail, check, message, fix}) }

// Passes fails the check if there is an error, and otherwise adds nothing.
func (r *Report) Passes(check string, err error, fix string) bool {
	if err != nil {
		r.Fail(check, err.Error(), fix)
	}
	return err == nil
}

// OKUnlessFaulted adds a finding that is true only if the check has found nothing else.
func (r *Report) OKUnlessFaulted(check, message string) {
	if !slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Check == check && f.Level != OK }) {
		r.OK(check, message)
	}
}

func (r *Report) count(level Level) (n int) {
	for _, finding := range r.Findings {
		if finding.Level == level {
			n++
		}
	}
	return n
}

// Err is nil unless a check has failed.
func (r *Report) Err() error {
	if failed := r.count(Fail); failed > 0 {
		return fmt.Errorf("%d of %d checks failed", failed, len(r.Findings))
	}
	return nil
}

// Blocks says that one of the checks that matter has failed.
func (r *Report) Blocks(matters func(check string) bool) bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Level == Fail && matters(f.Check) })
}

// ThrowawayPrefix begins the machine id of a VM that a doctor makes.
const ThrowawayPrefix = "drover-doctor-"
