package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/base/periodic"
)

// OpenFile opens a store, or creates it and its directory. It migrates a file of an
// earlier format. A file that it refuses stays as it is.
func OpenFile(path string, logger Logger) (*File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err == nil && info.Size() == 0 {
		logger().Warn("the store exists but is empty, so it starts anew; if it held tasks, stop Caddy and restore a backup", zap.String("event", "store_empty"), zap.String("file", path))
	} else if err == nil {
		if err := verify(path); err != nil {
			return nil, err
		}
	}

	f := &File{damage: newDamage(path)}
	err := f.damage.guard(func() (err error) {
		f.db, err = openBolt(path, false)
		return err
	})
	if err != nil {
		return nil, err
	}
	err = f.update(func(tx *bbolt.Tx) error {
		if err := migrate(tx); err != nil {
			return err
		}
		f.mayHoldEarlier = tx.Bucket(metaBucket).Get(firstVersionKey) == nil
		return nil
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), f.db.Close())
	}
	_ = f.update(f.fillReserve) // if the disk is full, the test write tries again
	f.stopSweeping = periodic.Start(context.Background(), soonSweep, func(ctx context.Context) time.Duration {
		if err := f.sweep(ctx, time.Now()); err != nil {
			logger().Error("expired tasks not swept", zap.String("event", "store_not_swept"), zap.Error(err))
		}
		return sweepInterval
	})
	return f, nil
}

func openBolt(path string, readOnly bool) (*bbolt.DB, error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: readOnly, Timeout: 2 * time.Second, FreelistType: bbolt.FreelistMapType, NoStatistics: true})
	_, systemRefused := errors.AsType[*os.PathError](err)
	switch {
	case err == nil || systemRefused:
		return db, err
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, fmt.Errorf("%s is in use by another process; give each Caddy its own `store <file>`, or share `store redis://…`", path)
	case readOnly: // it has read nothing but the file's header
		return nil, damaged(path, err)
	}
	return nil, fmt.Errorf("%s: %w", path, err)
}

// migrate brings a file to the current format. As that is one transaction, a process
// that is killed half-way leaves the file as it was.
func migrate(tx *bbolt.Tx) error {
	meta, owners := tx.Bucket(metaBucket), tx.Bucket(ownersBucket)
	if meta == nil || owners == nil {
		if name, _ := tx.Cursor().First(); name != nil {
			return errors.New("the file is another program's database")
		}
		if err := setUpCurrentFormat(tx); err != nil {
			return err
		}
		return tx.Bucket(metaBucket).Put(firstVersionKey, []byte(formatVersion))
	}
	switch version := string(meta.Get(versionKey)); version {
	case formatVersion:
		return nil
	case "3":
		return setUpCurrentFormat(tx)
	case "1", "2":
		return errors.Join(addNotes(owners, version), setUpCurrentFormat(tx))
	default:
		return fmt.Errorf("the file has format version %q, and this release reads up to %q", version, formatVersion)
	}
}

func setUpCurrentFormat(tx *bbolt.Tx) error {
	for _, name := range [][]byte{metaBucket, ownersBucket, entriesBucket, countsBucket, earlierIndexBucket} {
		if _, err := tx.CreateBucketIfNotExists(name); err != nil {
			return err
		}
	}
	return tx.Bucket(metaBucket).Put(versionKey, []byte(formatVersion))
}

// addNotes stores the notes that the records of an earlier format need.
func addNotes(owners *bbolt.Bucket, version string) error {
	needed, now := notes{}, time.Now()
	err := owners.ForEach(func(_, value []byte) error {
		record, err := decode(value, now)
		// A file of format 2 has its inheritances, and may still hold the records that they are for.
		record.fromVersion1 = record.fromVersion1 && version == "1"
		needed.addFor(record)
		return err
	})
	for key, note := range needed {
		if err == nil {
			err = owners.Put(key[:], note.encode())
		}
	}
	return err
}
