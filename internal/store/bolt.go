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
)

var (
	metaBucket   = []byte("meta")
	ownersBucket = []byte("owners")
	versionKey   = []byte("version")
)

const (
	sweepInterval = time.Hour
	sweepStep     = 10_000 // records for each transaction, so that claims are not held up
)

// File is the embedded store. One process can have it open.
type File struct {
	db    *bbolt.DB
	stop  context.CancelFunc
	swept chan struct{}
}

// OpenFile opens a store, or creates it and its directory.
func OpenFile(path string) (*File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: 2 * time.Second, FreelistType: bbolt.FreelistMapType})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("%s is in use by another process; give each Caddy its own `store <file>`, or share `store redis://…`", path)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if err := db.Update(checkFormat); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), db.Close())
	}
	db.MaxBatchDelay = time.Millisecond

	ctx, stop := context.WithCancel(context.Background())
	f := &File{db: db, stop: stop, swept: make(chan struct{})}
	go func() {
		defer close(f.swept)
		// The first sweep is early, or a process that restarts often never has one.
		for pause := time.Minute; ; pause = sweepInterval {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
				// Expired records are ignored anyway, and a disk fault shows in claims.
				_ = f.sweep(ctx, time.Now())
			}
		}
	}()
	return f, nil
}

func checkFormat(tx *bbolt.Tx) error {
	if meta := tx.Bucket(metaBucket); meta != nil && tx.Bucket(ownersBucket) != nil {
		if version := string(meta.Get(versionKey)); version != formatVersion {
			return fmt.Errorf("the file has format version %q, and this release reads %q", version, formatVersion)
		}
		return nil
	}
	if name, _ := tx.Cursor().First(); name != nil {
		return errors.New("the file is another program's database")
	}
	if _, err := tx.CreateBucket(ownersBucket); err != nil {
		return err
	}
	meta, err := tx.CreateBucket(metaBucket)
	if err != nil {
		return err
	}
	return meta.Put(versionKey, []byte(formatVersion))
}

// Lookup implements [Owners].
func (f *File) Lookup(_ context.Context, keys []Key) ([]Record, error) {
	records, now := make([]Record, len(keys)), time.Now()
	return records, failed(f.db.View(func(tx *bbolt.Tx) (err error) {
		owners := tx.Bucket(ownersBucket)
		for i := range keys {
			if records[i], err = decode(owners.Get(keys[i][:]), now); err != nil {
				return err
			}
		}
		return nil
	}))
}

// Claim implements [Owners]. Claims that arrive together share one write.
func (f *File) Claim(_ context.Context, keys []Key, record Record) (claimed bool, err error) {
	err = f.db.Batch(func(tx *bbolt.Tx) error {
		claimed = false // Batch may run this twice
		owners, now := tx.Bucket(ownersBucket), time.Now()
		for i := range keys {
			current, err := decode(owners.Get(keys[i][:]), now)
			if err != nil || current != (Record{}) && current.Owner != record.Owner {
				return err
			}
		}
		for i := range keys {
			if err := owners.Put(keys[i][:], record.encode()); err != nil {
				return err
			}
		}
		claimed = true
		return nil
	})
	return claimed && err == nil, failed(err)
}

// sweep deletes the records that have expired.
func (f *File) sweep(ctx context.Context, now time.Time) error {
	for from := []byte{}; from != nil && ctx.Err() == nil; {
		err := f.db.Update(func(tx *bbolt.Tx) error {
			owners := tx.Bucket(ownersBucket)
			var expired [][]byte
			cursor := owners.Cursor()
			key, value := cursor.Seek(from)
			for n := 0; key != nil && n < sweepStep; n++ {
				if record, err := decode(value, now); err == nil && record == (Record{}) {
					expired = append(expired, key)
				}
				key, value = cursor.Next()
			}
			from = append([]byte(nil), key...)
			for _, key := range expired {
				if err := owners.Delete(key); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Close implements [Owners].
func (f *File) Close() error {
	f.stop()
	<-f.swept
	return f.db.Close()
}
