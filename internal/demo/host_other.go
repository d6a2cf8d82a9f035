//go:build !linux

package demo

import (
	"context"
	"errors"
	"io"
)

// OnHost refuses: only Linux can run drover-agent.
func OnHost(context.Context, io.Writer) error {
	return errors.New("drover-agent needs Linux; `drover demo --sim` runs here")
}
