package ledger

import (
	"context"
	"slices"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
)

// Vault returns the encrypted records of all callers.
func (b *Book) Vault() sealed.Vault { return sealed.Vault{Store: b.Store, Cipher: b.Cipher} }

// IsOwner reports whether an owner is the caller, or was until this ledger forgot it. The ledger
// must have read the store before, as [Ledger.Sealed] has.
func (l *Ledger) IsOwner(owner store.Key) bool { return slices.Contains(l.owners, owner) }

// HasSealedRoom reports whether an owner's encrypted records take less than a number of KiB.
func (b *Book) HasSealedRoom(ctx context.Context, owner store.Key, kib int) (bool, error) {
	used, err := b.usage(ctx, owner)
	return err == nil && used.sealedKiB < kib, err
}

// Sealed returns the caller's encrypted records. They are in its index, so they go when it is forgotten.
func (l *Ledger) Sealed(ctx context.Context) (sealed.Records, error) {
	if _, refusal := l.read(ctx, nil); refusal != nil {
		return sealed.Records{}, refusal.Cause
	}
	return sealed.Records{Vault: l.book.Vault(), Owner: l.owners[0], Index: l.book.indexKey(l.owners[0])}, nil
}
