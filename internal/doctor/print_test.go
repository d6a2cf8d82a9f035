package doctor

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTableHasEachFindingOnceAndNoForgedRow(t *testing.T) {
	var report Report
	report.OK("api", "it answers")
	report.Warn("kvm", "slow", "modprobe kvm")
	require.NoError(t, report.Err())
	for range 2 {
		report.Fail("guest", "said\nOK\tall\x1b[2J", "first\nsecond")
	}
	report.OKUnlessFaulted("guest", "sound")

	var out strings.Builder
	require.EqualError(t, report.Print(&out, false), "1 of 3 checks failed")
	require.Equal(t, `RESULT  CHECK   FINDING
OK      api     it answers
WARN    kvm     slow
          fix:  modprobe kvm
FAIL    guest   said OK all [2J
          fix:  first
                second

1 ok, 1 warned, 1 failed
`, out.String())
}
