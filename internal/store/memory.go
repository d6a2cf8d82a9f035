package store

import (
	"maps"
	"slices"
	"strings"
	"sync"
)

// Memory is a Store that lasts as long as the process. Its zero value is empty and ready.
type Memory struct {
	mu     sync.Mutex
	values map[string][]byte
}

func (m *Memory) Get(key string) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.values[key], nil
}

func (m *Memory) Scan(prefix string, visit func(key string, value []byte) error) error {
	m.mu.Lock()
	values := maps.Clone(m.values)
	m.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if !strings.HasPrefix(key, prefix) {
			continue
		}
		if err := visit(key, values[key]); err != nil {
			return err
		}
	}
	return nil
}

func (m *Memory) Commit(changes ...Change) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.values == nil {
		m.values = map[string][]byte{}
	}
	for _, change := range changes {
		if change.Value == nil {
			delete(m.values, change.Key)
		} else {
			m.values[change.Key] = change.Value
		}
	}
	return nil
}

func (m *Memory) Close() error { return nil }
