package ledger

import (
	"context"

	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
)

// Sealed returns the caller's encrypted records. They are in its index, so they go when it is forgotten.
func (l *Ledger) Sealed(ctx context.Context) (sealed.Records, error) {
	if _, refusal := l.read(ctx, nil); refusal != nil {
		return sealed.Records{}, refusal.Cause
	}
	return sealed.Records{Store: l.book.Store, Cipher: l.book.Cipher, Owner: l.owners[0], Index: l.book.indexKey(l.owners[0])}, nil
}
