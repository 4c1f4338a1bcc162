package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"go.etcd.io/bbolt"
)

// bbolt trusts its file: it panics on a damaged page, and faults on one that has been
// cut off. This file turns both into an error.

func damaged(path string, cause any) error {
	return fmt.Errorf("%s is damaged, or is no task store (%v); stop Caddy and restore a backup, or move the file away to start without its tasks", path, cause)
}

// damage remembers that a file is damaged. After that, nothing in it is trusted.
type damage struct {
	path string
	// found ends when report is first called, and has that error as its cause.
	found  context.Context
	report context.CancelCauseFunc
}

func newDamage(path string) damage {
	found, report := context.WithCancelCause(context.Background())
	return damage{path, found, report}
}

// guard runs code that uses the file, unless that is known to be damaged.
func (d *damage) guard(use func() error) (err error) {
	if d.found.Err() != nil {
		return context.Cause(d.found)
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		cause := recover()
		if cause == nil && errors.Is(err, errDamagedRecord) {
			cause = err
		}
		if cause != nil {
			d.report(damaged(d.path, cause))
			err = context.Cause(d.found)
		}
	}()
	return use()
}

// verify reads a whole file, and changes nothing. Opened for writing, bbolt would
// panic before it can be closed, and so keep the file locked. If one of the two header pages is
// damaged, bbolt takes the other, which may undo the last write.
func verify(path string) error {
	db, err := openBolt(path, true)
	if err != nil {
		return err
	}
	defer db.Close()
	file, err := os.Open(path) //nolint:gosec // the operator's own store
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	d := newDamage(path)
	return d.guard(func() error {
		return db.View(func(tx *bbolt.Tx) (fault error) {
			if info.Size() < tx.Size() {
				return damaged(path, fmt.Sprintf("it has %d of its %d bytes", info.Size(), tx.Size()))
			}
			pageSize := db.Info().PageSize
			pages := pageWalk{file: file, pageSize: uint64(pageSize), visited: make([]bool, tx.Size()/int64(pageSize))} //nolint:gosec // positive
			pages.walk(uint64(tx.ID()))                                                                                 //nolint:gosec // positive
			for err := range tx.Check() {
				if fault == nil {
					fault = damaged(path, fmt.Sprintf("%.200s", err))
				}
			}
			return fault
		})
	})
}

// Backup writes a consistent copy of the store to a new file, and verifies it.
func (f *File) Backup(path string) error {
	err := f.view(func(tx *bbolt.Tx) error { return tx.CopyFile(path, 0o600) })
	if err == nil {
		err = verify(path)
	}
	if err != nil {
		return fmt.Errorf("no usable copy of %s could be made: %w", f.damage.path, err)
	}
	return nil
}
