package store

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/caddya2a/caddy-a2a/internal/testkit"
)

func TestSweepDeletesJustTheExpired(t *testing.T) {
	f := openFile(t, filepath.Join(t.TempDir(), "tasks.db"))
	var old []Key
	for i := range sweepStep + 500 {
		old = append(old, Hash(strconv.Itoa(i)))
	}
	claim(t, f, alice, time.Minute, old...)
	claim(t, f, bob, 2*time.Hour, Hash("kept"))
	must(t, f.sweep(t.Context(), time.Now().Add(time.Hour)))
	must(t, f.db.View(func(tx *bbolt.Tx) error {
		if n := tx.Bucket(ownersBucket).Stats().KeyN; n != 1 {
			t.Errorf("%d records are left", n)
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
	must(t, f.db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(metaBucket).Put(versionKey, []byte("2")) }))
	must(t, f.Close())
	openFile(t, busy)
	for path, want := range map[string]string{later: `format version "2"`, busy: "in use", testkit.WriteFile(t, "notes", "my notes"): "invalid database"} {
		before, err := os.ReadFile(path)
		must(t, err)
		if _, err := OpenFile(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if after, _ := os.ReadFile(path); string(after) != string(before) {
			t.Errorf("%s was changed", path)
		}
	}
}
