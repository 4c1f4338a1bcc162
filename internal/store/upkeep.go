package store

import (
	"context"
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

// repeat runs work in the background after a pause, and again after each pause that
// it returns. The function that repeat returns ends that, and waits for the work.
func repeat(pause time.Duration, work func(context.Context) time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
				pause = work(ctx)
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
