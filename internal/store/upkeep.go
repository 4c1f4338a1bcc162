package store

import (
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/singleflight"
)

// This file holds what both stores do besides reading and writing.

// Logger returns the log for a store's warnings and background failures, which may be
// another one each time.
type Logger func() *zap.Logger

// writeHealth remembers that a write has failed. Only a test write clears that, since
// a store that is full may well succeed in deleting or replacing a record.
type writeHealth struct {
	failing atomic.Bool
	tests   singleflight.Group
}

// note takes the outcome of a write, and returns it as the store's error.
func (h *writeHealth) note(err error) error {
	if err != nil {
		h.failing.Store(true)
	}
	return failed(err)
}

// check implements [Owners.Writable]. Calls that arrive together share one test.
func (h *writeHealth) check(testWrite func() error) error {
	if !h.failing.Load() {
		return nil
	}
	_, err, _ := h.tests.Do("", func() (any, error) {
		if err := testWrite(); err != nil {
			return nil, fmt.Errorf("it cannot be written: %w", err)
		}
		h.failing.Store(false)
		return nil, nil
	})
	return failed(err)
}

const (
	sweepInterval = time.Hour
	// soonSweep is the pause before the first sweep, or a process that restarts often
	// would never have one.
	soonSweep = time.Minute
)
