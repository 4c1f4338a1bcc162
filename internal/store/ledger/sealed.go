package ledger

import (
	"context"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
)

// Vault returns the encrypted records of all callers.
func (b *Book) Vault() sealed.Vault { return sealed.Vault{Store: b.Store, Cipher: b.Cipher} }

// Owners returns those that the caller is in the store. New records get the first. A caller who is
// forgotten has others from its next ledger on.
func (l *Ledger) Owners(ctx context.Context) ([]store.Key, error) {
	if _, refusal := l.read(ctx, nil); refusal != nil {
		return nil, refusal.Cause
	}
	return l.owners, nil
}

// HasSealedRoom reports whether an owner's encrypted records take less than a number of KiB.
func (b *Book) HasSealedRoom(ctx context.Context, owner store.Key, kib int) (bool, error) {
	used, err := b.usage(ctx, owner)
	return err == nil && used.sealedKiB < kib, err
}

// Sealed returns the caller's encrypted records. They are in its index, so they go when it is forgotten.
func (l *Ledger) Sealed(ctx context.Context) (sealed.Records, error) {
	owners, err := l.Owners(ctx)
	if err != nil {
		return sealed.Records{}, err
	}
	return sealed.Records{Vault: l.book.Vault(), Owner: owners[0], Index: l.book.indexKey(owners[0])}, nil
}
