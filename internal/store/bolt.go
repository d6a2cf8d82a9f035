package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"drover/internal/atomicfile"
)

var bucket = []byte("drover")

// Bolt is a Store in one file, locked against other processes.
type Bolt struct {
	db *bbolt.DB
	Grouper
}

// OpenBolt opens the file, creating it and its directory if need be.
func OpenBolt(path string) (*Bolt, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{
		Timeout: time.Second,
		// The free list is rebuilt on opening; writing it would make each commit grow with the file.
		NoFreelistSync: true,
		// First fit leaves runs of free pages for large values. The map type breaks them up, and the file keeps growing.
		FreelistType: bbolt.FreelistArrayType,
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, errors.New("it is locked by another process; stop that one, or give this one state of its own")
	}
	if err != nil {
		return nil, err
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		_, err := tx.CreateBucketIfNotExists(bucket)
		return err
	})
	if err == nil {
		err = atomicfile.SyncDir(filepath.Dir(path))
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	b := &Bolt{db: db}
	b.Write = b.write
	return b, nil
}

func (b *Bolt) Get(key string) (value []byte, err error) {
	err = b.db.View(func(tx *bbolt.Tx) error {
		value = bytes.Clone(tx.Bucket(bucket).Get([]byte(key)))
		return nil
	})
	return value, err
}

func (b *Bolt) Scan(prefix string, visit func(key string, value []byte) error) error {
	return b.db.View(func(tx *bbolt.Tx) error {
		cursor, start := tx.Bucket(bucket).Cursor(), []byte(prefix)
		for key, value := cursor.Seek(start); key != nil && bytes.HasPrefix(key, start); key, value = cursor.Next() {
			if err := visit(string(key), value); err != nil {
				return err
			}
		}
		return nil
	})
}

func (b *Bolt) write(changes []Change) error {
	return b.db.Update(func(tx *bbolt.Tx) (err error) {
		records := tx.Bucket(bucket)
		for _, change := range changes {
			if change.Value == nil {
				err = records.Delete([]byte(change.Key))
			} else {
				err = records.Put([]byte(change.Key), change.Value)
			}
			if err != nil {
				return fmt.Errorf("write %q: %w", change.Key, err)
			}
		}
		return nil
	})
}

func (b *Bolt) Close() error { return b.db.Close() }
