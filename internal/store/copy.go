package store

import (
	"bytes"
	"errors"
)

// unfinishedKey is in a store for as long as a Copy into it is incomplete.
const unfinishedKey = "unfinished"

// Copy fills an empty store from another. If it is interrupted, the store cannot be used, but can be copied into again.
func Copy(to, from Store) error {
	unfinished, err := to.Get(unfinishedKey)
	if err != nil {
		return err
	}
	var leftovers, content []Change
	err = to.Scan("", func(key string, _ []byte) error {
		if unfinished == nil {
			return errors.New("the destination already holds state; move that away, or choose another place")
		}
		if key != unfinishedKey {
			leftovers = append(leftovers, Change{Key: key})
		}
		return nil
	})
	if err == nil {
		err = from.Scan("", func(key string, value []byte) error {
			content = append(content, Change{key, bytes.Clone(value)})
			return nil
		})
	}
	for _, changes := range [][]Change{{{unfinishedKey, []byte("copy")}}, leftovers, content, {{Key: unfinishedKey}}} {
		if err == nil {
			err = CommitInPieces(to, changes)
		}
	}
	return err
}

// CommitInPieces commits changes that need not be atomic, in pieces that any store takes.
func CommitInPieces(s Store, changes []Change) error {
	for len(changes) > 0 {
		count := min(len(changes), maxGroupChanges)
		for count > 1 && sizeOf(changes[:count]) > maxGroupBytes {
			count /= 2
		}
		if err := s.Commit(changes[:count]...); err != nil {
			return err
		}
		changes = changes[count:]
	}
	return nil
}
