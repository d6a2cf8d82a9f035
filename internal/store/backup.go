package store

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// A backup is gzip, whose checksum shows damage, around JSON lines: a backupHeader, then a backupRecord for each key.
const backupVersion = 1

type backupHeader struct {
	Version int `json:"drover_backup"`
}

type backupRecord struct {
	Key   string `json:"key"`
	Value []byte `json:"value"`
}

// Backup returns all of a store as it is at one moment. Sealed values stay sealed.
func Backup(s Store) ([]byte, error) {
	var backup bytes.Buffer
	compressor := gzip.NewWriter(&backup)
	lines := json.NewEncoder(compressor)
	err := lines.Encode(backupHeader{backupVersion})
	if err == nil {
		err = s.Scan("", func(key string, value []byte) error { return lines.Encode(backupRecord{key, value}) })
	}
	err = errors.Join(err, compressor.Close())
	return backup.Bytes(), err
}

// ReadBackup checks a whole backup and returns its content.
func ReadBackup(backup io.Reader) (*Memory, error) {
	plain, err := gzip.NewReader(backup)
	if err != nil {
		return nil, fmt.Errorf("it is not a Drover backup: %w", err)
	}
	lines := json.NewDecoder(plain)
	var header backupHeader
	if err := lines.Decode(&header); err != nil || header.Version < 1 {
		return nil, errors.New("it is not a Drover backup")
	}
	if header.Version > backupVersion {
		return nil, fmt.Errorf("it is a backup of format %d and this version reads up to %d: run a newer Drover", header.Version, backupVersion)
	}
	content := &Memory{values: map[string][]byte{}}
	for {
		var record backupRecord
		if err := lines.Decode(&record); errors.Is(err, io.EOF) {
			return content, nil
		} else if err != nil || record.Key == "" || record.Value == nil {
			return nil, errors.New("the backup is damaged or cut short")
		}
		content.values[record.Key] = record.Value
	}
}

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
