package testenv

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
)

// verdict records how a test would have ended.
type verdict struct {
	testing.TB
	outcome string
}

func (v *verdict) Skip(args ...any)  { v.end("skip: ", args) }
func (v *verdict) Fatal(args ...any) { v.end("fail: ", args) }

func (v *verdict) end(kind string, args []any) {
	v.outcome = kind + fmt.Sprint(args...)
	runtime.Goexit()
}

func outcome(t *testing.T, test func(testing.TB)) string {
	v, done := &verdict{TB: t, outcome: "pass"}, make(chan struct{})
	go func() {
		defer close(done)
		test(v)
	}()
	<-done
	return v.outcome
}

func TestMissingProgramFailsOnlyInCI(t *testing.T) {
	missing := func(t testing.TB) { Programs(t, "sh", "no-such-program") }
	t.Setenv("CI", "")
	assert.Regexp(t, "^skip: needs no-such-program", outcome(t, missing))
	t.Setenv("CI", "true")
	assert.Regexp(t, "^fail: needs no-such-program", outcome(t, missing))
	assert.Equal(t, "pass", outcome(t, func(t testing.TB) { Programs(t, "sh") }))
}

func TestFullSkipsEvenInCI(t *testing.T) {
	t.Setenv("CI", "true")
	t.Setenv("DROVER_TEST_FULL", "")
	assert.Regexp(t, "^skip: ", outcome(t, Full))
	t.Setenv("DROVER_TEST_FULL", "1")
	assert.Equal(t, "pass", outcome(t, Full))
}
