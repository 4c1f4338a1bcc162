package ownership

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
)

// This file keeps a task for its owner when the store has failed to take it.

const (
	// maxUnsaved is the most sends of one caller that wait for the store.
	maxUnsaved = 1000
	// savePause is the time between two attempts to store an answer's ids.
	savePause = time.Second
)

// learnLater goes on trying to store what a response has said, which the store has failed to
// take. A client that has been told that its send may have run can then find out.
func (s *Step) learnLater(send *upstream.Request, seen ledger.Sighting) {
	own := s.Ledger.Copy()
	giveUp := func(why string) {
		own.Log().Error("the store could not record a task, so it has no owner if it is new", zap.String("event", "owner_not_stored"), zap.Strings("task_id", seen.Tasks), zap.String("cause", why))
	}
	if !s.Unsaved.Open(s.QuotaKey, maxUnsaved) {
		giveUp("its caller has too many sends that are waiting")
		return
	}
	call, route := send.Call, send.Route
	go func() {
		defer s.Unsaved.Close(s.QuotaKey)
		ctx := context.Background()
		for deadline := time.Now().Add(s.WaitForIDs); time.Now().Before(deadline); {
			time.Sleep(savePause)
			if own.Book().Store.Writable(ctx) == nil && !own.Learn(ctx, call, seen, route).CausedBy(store.ErrFailed) {
				return
			}
		}
		giveUp("the store did not recover within wait_for_ids")
	}()
}
