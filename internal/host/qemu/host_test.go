//go:build linux

package qemu

import (
	"bytes"
	"errors"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestChooseAccel(t *testing.T) {
	t.Parallel()
	broken := errors.New("no vmx")
	for _, c := range []struct {
		wanted, accel string
		probe         error
		warns         bool
	}{
		{"auto", "kvm", nil, false}, {"auto", "tcg", broken, true}, {"tcg", "tcg", nil, false},
		{"kvm", "kvm", nil, false}, {"kvm", "", broken, false}, {"xen", "", nil, false},
	} {
		var log bytes.Buffer
		accel, err := chooseAccel(t.Context(), c.wanted, slog.New(slog.NewTextHandler(&log, nil)), func() error { return c.probe })
		assert.Equal(t, c.accel, accel, c)
		assert.Equal(t, c.accel == "", err != nil, c)
		assert.Equal(t, c.warns, log.Len() > 0, c)
	}
	assert.Regexp(t, virtualizationFlag, "cpu\t: 0\nflags\t\t: fpu svm avx\n")
	assert.NotRegexp(t, virtualizationFlag, "flags\t\t: fpu svm_lock hypervisor\nvmx flags\t: ept\n")
}

func TestMissingQEMUIsFatalOnlyToVMs(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	host, err := NewHost(t.Context(), deepConfig(t))
	require.NoError(t, err)
	assert.ErrorContains(t, host.Usable(false), "install qemu-system-x86")
	assert.ErrorContains(t, host.VM(testID, "vm").Start(t.Context(), bare), "install qemu-system-x86")
}
