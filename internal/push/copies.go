package push

import (
	"cmp"
	"context"
	"crypto/sha256"

	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
)

// This file takes each update only once from an agent that has several copies of a config. A client may send
// the same config without an id in each turn. Some agents then replace it, and others post to each copy.
// All copies have one hook, so their notifications stay in order, and each has its own number in its URL.

// CopyParameter has that number in the query of a callback URL. The first copy has none.
const CopyParameter = "copy"

// copies is what a hook knows of them.
type copies struct {
	Exist bool `json:"exist"`
	// LastBody is a hash of the latest callback that has been taken, and LastCopy the copy that has brought it.
	LastBody [sha256.Size]byte `json:"body,omitzero"`
	LastCopy string            `json:"copy,omitempty"`
}

// noteCopy reports whether another copy has just brought the same update. If not, it returns the
// record to save with the update.
func (r *Relay) noteCopy(ctx context.Context, c Callback) (isRepeat bool, _ *sealed.Record, _ error) {
	body := sha256.Sum256(c.Body)
	hook, err := r.loadHook(ctx, c.Hook.record.Key)
	if hook == nil {
		return false, nil, cmp.Or(err, errEnded)
	} else if hook.Copies.LastBody == body && hook.Copies.LastCopy != c.Copy {
		return true, nil, nil
	}
	hook.Copies.LastBody, hook.Copies.LastCopy = body, c.Copy
	return false, encode(&hook.record, hookLabel, hook), nil
}
