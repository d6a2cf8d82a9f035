package netns

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

var errAbandoned = errors.New("the function ended its goroutine inside a network namespace")

// Current opens the namespace of the calling thread.
func Current() (*os.File, error) { return os.Open(threadNamespace) }

// New makes a namespace without a name. It lasts as long as something holds it.
func New() (ns *os.File, err error) {
	err = visit(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() error {
		ns, err = Current()
		return err
	}, enter)
	return ns, err
}

// Do runs fn inside ns. Sockets that fn opens and processes that it starts stay there; goroutines that it starts
// run outside.
func Do(ns *os.File, fn func() error) error {
	return visit(func() error { return enter(ns) }, fn, enter)
}

func enter(ns *os.File) error {
	defer runtime.KeepAlive(ns)
	return unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET)
}

func visit(leave, fn func() error, back func(home *os.File) error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread stands for the process in /proc and cannot be discarded. While we hold it, the next
			// goroutine must get another.
			defer runtime.UnlockOSThread()
			done <- visit(leave, fn, back)
			return
		}
		var err error
		defer func() { done <- err }()
		home, err := Current()
		if err != nil {
			return
		}
		defer home.Close()
		if err = leave(); err != nil {
			err = fmt.Errorf("entering a network namespace: %w", err)
			return
		}
		err = errAbandoned
		err = fn()
		// The runtime discards a thread whose goroutine ends while locked to it.
		if back(home) == nil {
			runtime.UnlockOSThread()
		}
	}()
	return <-done
}
