package store

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
)

// FuzzRecord checks that a record which can be read is stored and read again without a change.
func FuzzRecord(f *testing.F) {
	now := time.Unix(1_800_000_000, 0)
	seed := Record{Owner: alice, Expires: now.Add(time.Hour), Index: bob, TaskID: "T", Sealed: "s", Updated: now, Text: "C", Replica: replica.Replica{Address: "a:1", Position: 1}}.encode()
	f.Add(seed)
	f.Add(seed[:version1Length])
	f.Fuzz(func(t *testing.T, value []byte) {
		first, err := decode(value, now)
		if err != nil || !first.Exists() {
			return
		}
		again, err := decode(first.encode(), now)
		if err != nil || again.Owner != Key(value) || !bytes.Equal(again.encode(), first.encode()) {
			t.Fatalf("%+v came back as %+v, %v", first, again, err)
		}
	})
}

// FuzzDamagedFile overwrites a part of a store's file, which must then be refused or be usable.
func FuzzDamagedFile(f *testing.F) {
	content, keys := filled(f)
	for page := range uint32(8) {
		f.Add(page*uint32(pageSize)+8, []byte{0x02, 0, 0xff, 0xff}) // a page's kind and count
	}
	path := filepath.Join(f.TempDir(), "tasks.db")
	f.Fuzz(func(t *testing.T, offset uint32, damage []byte) {
		damaged := bytes.Clone(content)
		copy(damaged[int(offset)%len(damaged):], damage)
		must(t, os.WriteFile(path, damaged, 0o600))
		file, err := OpenFile(path, zap.NewNop)
		if err != nil {
			if after, _ := os.ReadFile(path); !bytes.Equal(after, damaged) {
				t.Fatalf("a refused file was changed: %v", err)
			}
			return
		}
		_, _ = file.Lookup(t.Context(), keys) // a damaged record is an error, but no crash
		must(t, file.Close())
	})
}

func FuzzIndexEntry(f *testing.F) {
	seed := Entry{Holdings, Position{time.Unix(1_800_000_000, 5), alice}}.encode()
	f.Add(seed[:])
	f.Fuzz(func(t *testing.T, encoded []byte) {
		if earlier, err := decodeEarlierEntry(encoded); err == nil && !bytes.Equal(earlier.encode(), encoded) {
			t.Errorf("%x came back as %x", encoded, earlier.encode())
		}
		entry, err := decodeEntry(encoded)
		if err == nil && (entry.Section != Section(encoded) || !bytes.HasSuffix(encoded, entry.Key[:])) {
			t.Errorf("%x is read as %+v", encoded, entry)
		}
	})
}
