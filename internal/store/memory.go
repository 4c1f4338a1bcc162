package store

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// MaxWindows bounds a Memory. Beyond it the least recently used window is
// forgotten, and its caller starts afresh.
const MaxWindows = 100_000

// Memory counts calls within one process.
type Memory struct {
	mu      sync.Mutex
	windows *simplelru.LRU[Key, count]
}

type count struct {
	calls int
	until time.Time
}

// NewMemory returns an empty counter.
func NewMemory() *Memory {
	windows, _ := simplelru.NewLRU[Key, count](MaxWindows, nil) // fails only for a size below 1
	return &Memory{windows: windows}
}

// Wait implements [Counter].
func (m *Memory) Wait(_ context.Context, windows []Window) (time.Duration, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.wait(windows), nil
}

func (m *Memory) wait(windows []Window) (wait time.Duration) {
	for _, w := range windows {
		if c, _ := m.windows.Get(w.Key); c.calls >= w.Limit {
			wait = max(wait, time.Until(c.until))
		}
	}
	return wait
}

// Count implements [Counter].
func (m *Memory) Count(_ context.Context, windows []Window) (time.Duration, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if wait := m.wait(windows); wait > 0 {
		return wait, nil
	}
	now := time.Now()
	for _, w := range windows {
		c, _ := m.windows.Peek(w.Key)
		if !c.until.After(now) {
			c = count{until: now.Add(w.Length)}
		}
		c.calls++
		m.windows.Add(w.Key, c)
	}
	return 0, nil
}
