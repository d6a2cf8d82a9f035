package netns

import (
	"errors"
	"os"
)

// DoWithNoWayBack is Do with a return that fails.
func DoWithNoWayBack(ns *os.File, fn func() error) error {
	return visit(func() error { return enter(ns) }, fn, func(*os.File) error { return errors.New("no way back") })
}
