package ledger

import (
	"context"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
)

// Sealed returns the caller's encrypted records. They are in its index, so they go when it is forgotten.
func (l *Ledger) Sealed(ctx context.Context) (sealed.Records, error) {
	if _, refusal := l.read(ctx, nil); refusal != nil {
		return sealed.Records{}, refusal.Cause
	}
	return sealed.Records{Store: l.book.Store, Cipher: l.book.Cipher, Owner: l.owners[0], Index: l.book.indexKey(l.owners[0])}, nil
}

// HasSealedRoom reports whether the caller's encrypted records take less than a number of KiB.
// Each counts as 1, 4, 16 or 64 KiB.
func (l *Ledger) HasSealedRoom(ctx context.Context, kib int) (bool, error) {
	isFull := func(counts []int) bool {
		taken := 0
		for i, count := range counts {
			taken += count * (store.SealedSizes[i] >> 10)
		}
		return taken >= kib
	}
	counts, err := l.count(ctx, isFull, store.SealedSections[:]...)
	return err == nil && !isFull(counts), err
}
