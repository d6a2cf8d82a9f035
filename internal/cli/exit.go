package cli

import (
	"errors"
	"fmt"
)

// Code is an exit code. Scripts rely on the numbers.
type Code int

const (
	Failed      Code = 1
	Usage       Code = 2
	NotFound    Code = 3
	Conflict    Code = 4
	Unreachable Code = 5
	Denied      Code = 6
	TimedOut    Code = 7
	Unconfirmed Code = 8
	Interrupted Code = 130
	// NoResult is any failure of `vm exec` itself, whose other codes are the guest's.
	NoResult Code = 255
)

type exitError struct {
	error
	code Code
}

func (e exitError) Unwrap() error { return e.error }

// Errorf is an error that ends the program with the code. An empty message is not printed.
func Errorf(code Code, format string, args ...any) error {
	return exitError{fmt.Errorf(format, args...), code}
}

// CodeOf is the outermost code in an error, or else Failed.
func CodeOf(err error) Code {
	if exit, ok := errors.AsType[exitError](err); ok {
		return exit.code
	}
	return Failed
}
