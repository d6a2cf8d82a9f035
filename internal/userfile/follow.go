package userfile

import "sync/atomic"

// Follow is for a value that comes from files which may be replaced, such as a token. It loads it now, and again at each
// call of the result. While that fails, as it does halfway through a rotation, the last good value serves.
func Follow[T any](load func() (T, error)) (current func() T, err error) {
	first, err := load()
	if err != nil {
		return nil, err
	}
	var last atomic.Pointer[T]
	last.Store(&first)
	return func() T {
		if value, err := load(); err == nil {
			last.Store(&value)
		}
		return *last.Load()
	}, nil
}
