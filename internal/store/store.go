// Package store keeps records durably, as keys and opaque values.
package store

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Store is a set of keys that changes atomically. It is safe for concurrent use.
type Store interface {
	// Get returns nil for a key that is not there.
	Get(key string) ([]byte, error)
	// Scan visits the keys with a prefix in order, as they are at one moment. A value is valid only during its visit.
	Scan(prefix string, visit func(key string, value []byte) error) error
	// Commit applies all of the changes or none. When it returns nil they are durable.
	Commit(changes ...Change) error
	Close() error
}

// Change sets a key, or deletes it if Value is nil.
type Change struct {
	Key   string
	Value []byte
}

const formatKey = "format"

// CheckFormat is ClaimFormat for a store that must not be new.
func CheckFormat(s Store, owner string, version int) error {
	if stamp, err := s.Get(formatKey); err != nil {
		return err
	} else if stamp == nil {
		return errors.New("it holds no state")
	}
	return ClaimFormat(s, owner, version)
}

// ClaimFormat stamps a new store with its owner and format version, or checks that a used one can be read.
func ClaimFormat(s Store, owner string, version int) error {
	if unfinished, err := s.Get(unfinishedKey); err != nil {
		return err
	} else if unfinished != nil {
		return errors.New("a restore or copy into it was interrupted; run that again")
	}
	stamp, err := s.Get(formatKey)
	if err != nil {
		return err
	}
	if stamp == nil {
		return s.Commit(Change{formatKey, fmt.Appendf(nil, "%s/%d", owner, version)})
	}
	storedOwner, number, _ := strings.Cut(string(stamp), "/")
	stored, err := strconv.Atoi(number)
	if err != nil || storedOwner != owner {
		return fmt.Errorf("it holds %q data, not that of a %s", stamp, owner)
	}
	if stored > version {
		return fmt.Errorf("it has format %d and this version reads up to %d: run a newer Drover", stored, version)
	}
	return nil
}
