package store

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestSweepDeletesJustTheExpired(t *testing.T) {
	f := openFile(t, filepath.Join(t.TempDir(), "tasks.db"))
	claim(t, f, alice, time.Minute, someKeys(sweepStep+500)...)
	claim(t, f, bob, 2*time.Hour, Hash("kept"))
	must(t, f.sweep(t.Context(), time.Now().Add(time.Hour)))
	must(t, f.db.View(func(tx *bbolt.Tx) error {
		if records, entries := tx.Bucket(ownersBucket).Stats().KeyN, tx.Bucket(entriesBucket).Stats().KeyN; records != 1 || entries != 2 {
			t.Errorf("%d records and %d entries are left", records, entries)
		}
		return nil
	}))
	if ownerOf(t, f, Hash("kept")) != bob {
		t.Error("a live record was swept")
	}
}

func TestUnusableFilesAreRefused(t *testing.T) {
	later, busy := filepath.Join(t.TempDir(), "later.db"), filepath.Join(t.TempDir(), "busy.db")
	f := openFile(t, later)
	must(t, f.db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(metaBucket).Put(versionKey, []byte("5")) }))
	must(t, f.Close())
	openFile(t, busy)
	for path, want := range map[string]string{later: `format version "5"`, busy: "in use", testkit.WriteFile(t, "notes", "my notes"): "invalid database"} {
		before, err := os.ReadFile(path)
		must(t, err)
		if _, err := OpenFile(path, zap.NewNop); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if after, _ := os.ReadFile(path); string(after) != string(before) {
			t.Errorf("%s was changed", path)
		}
	}
}

var pageSize = os.Getpagesize()

// filled returns the content of a store with some of alice's keys.
func filled(t testing.TB) (content []byte, keys []Key) {
	path := filepath.Join(t.TempDir(), "tasks.db")
	f := openFile(t, path)
	keys = someKeys(200)
	claim(t, f, alice, time.Hour, keys...)
	claim(t, f, bob, time.Hour, Hash("last")) // a torn header page takes back the last write, by design
	must(t, f.Close())
	content, err := os.ReadFile(path)
	must(t, err)
	return content, keys
}

// damages returns a file with each page zeroed, with each overwritten, and cut at each.
func damages(content []byte) (all [][]byte) {
	random := rand.NewChaCha8([32]byte{})
	for start := 0; start < len(content); start += pageSize {
		zeroed, overwritten := bytes.Clone(content), bytes.Clone(content)
		clear(zeroed[start : start+pageSize])
		_, _ = random.Read(overwritten[start : start+pageSize])
		all = append(all, zeroed, overwritten, content[:start+100])
	}
	return all
}

func namesTheWayBack(err error, path string) bool {
	return err != nil && strings.Contains(err.Error(), path) && strings.Contains(err.Error(), "restore a backup")
}

func TestDamagedFileIsRefusedOrWhole(t *testing.T) {
	t.Parallel()
	content, keys := filled(t)
	path, refused := filepath.Join(t.TempDir(), "tasks.db"), 0
	for i, damaged := range damages(content) {
		must(t, os.WriteFile(path, damaged, 0o600)) // in place, so a lock that was kept would show
		f, err := OpenFile(path, zap.NewNop)
		if err != nil {
			if after, _ := os.ReadFile(path); !namesTheWayBack(err, path) || !bytes.Equal(after, damaged) {
				t.Fatalf("damage %d: %v", i, err)
			}
			refused++
			continue
		}
		records, err := f.Lookup(t.Context(), keys) // the page was not in use
		must(t, errors.Join(err, f.sweep(t.Context(), time.Now())))
		if len(indexed(t, f, alice)) != len(keys) || slices.ContainsFunc(records, func(r Record) bool { return r.Owner != alice }) {
			t.Errorf("damage %d lost records unnoticed", i)
		}
		must(t, f.Close())
	}
	if refused < 50 {
		t.Errorf("only %d files were refused", refused)
	}
}

func TestFlippedBitIsNeverACrash(t *testing.T) {
	t.Parallel()
	content, _ := filled(t)
	path, refused := filepath.Join(t.TempDir(), "tasks.db"), 0
	must(t, os.WriteFile(path, content, 0o600))
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	defer file.Close()
	for start := 0; start < len(content); start += pageSize {
		for at := start + 8; at < start+pageHeaderSize+elementSize; at++ {
			_, flipErr := file.WriteAt([]byte{content[at] ^ 0x40}, int64(at))
			if err := verify(path); namesTheWayBack(err, path) {
				refused++
			} else if err != nil {
				t.Errorf("byte %d: %v", at, err)
			}
			_, err := file.WriteAt(content[at:at+1], int64(at))
			must(t, errors.Join(flipErr, err))
		}
	}
	must(t, verify(path))
	if refused < 300 {
		t.Errorf("only %d files were refused", refused)
	}
}

func TestDamageToAnOpenFileIsAnError(t *testing.T) {
	t.Parallel()
	content, keys := filled(t)
	zeroed := bytes.Clone(content)
	clear(zeroed[2*pageSize:])
	for damage, damaged := range map[string][]byte{"zeroed": zeroed, "cut": content[:2*pageSize], "emptied": nil} {
		for use, first := range map[string]func(*File) error{
			"sweep":  func(f *File) error { return f.sweep(t.Context(), time.Now()) },
			"backup": func(f *File) error { return f.Backup(filepath.Join(t.TempDir(), "backup.db")) },
			"lookup": func(f *File) error { _, err := f.Lookup(t.Context(), keys); return err },
			"swap":   func(f *File) error { _, err := f.Swap(t.Context(), []Change{{Key: alice}}); return err },
		} {
			t.Run(damage+" "+use, func(t *testing.T) {
				t.Parallel()
				path := testkit.WriteFile(t, "tasks.db", string(content))
				f, err := OpenFile(path, zap.NewNop)
				must(t, errors.Join(err, os.WriteFile(path, damaged, 0o600)))
				if err := first(f); err == nil || !strings.Contains(err.Error(), path) {
					t.Errorf("got %v", err)
				}
				if _, err := f.Lookup(t.Context(), keys); !namesTheWayBack(err, path) {
					t.Errorf("afterwards: %v", err)
				}
				_ = f.Close() // it has to return, however it fares
			})
		}
	}
}

func TestOnlyAFileThatBeganInThisFormatHoldsNothingEarlier(t *testing.T) {
	released, err := os.ReadFile("../../tests/testdata/ownership-2.db")
	must(t, err)
	for path, want := range map[string]bool{filepath.Join(t.TempDir(), "new.db"): false, testkit.WriteFile(t, "old.db", string(released)): true} {
		for range 2 { // the second time, either has the current format
			f, err := OpenFile(path, zap.NewNop)
			must(t, err)
			if f.MayHoldEarlier() != want {
				t.Errorf("%s: got %t", path, !want)
			}
			must(t, f.Close())
		}
	}
}
