package store

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"drover/internal/atomicfile"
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

// WriteBackup checks a backup, and puts it in a file that only its owner can read.
func WriteBackup(path string, backup []byte) error {
	if _, err := ReadBackup(bytes.NewReader(backup)); err != nil {
		return fmt.Errorf("check what was received: %w", err)
	}
	if err := checkReplaceable(path); err != nil {
		return err
	}
	return atomicfile.Write(path, backup, 0o600)
}

// checkReplaceable spares the likes of /dev/stdout and agent.db, since a backup takes the place of whatever has its name.
func checkReplaceable(path string) error {
	stat, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if !stat.Mode().IsRegular() {
		return fmt.Errorf("%s is not a backup, and would be replaced: it is not a regular file", path)
	}
	if stat.Size() == 0 {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := ReadBackup(file); err != nil {
		return fmt.Errorf("%s is not a backup, and would be replaced: remove it, or choose another name", path)
	}
	return nil
}
