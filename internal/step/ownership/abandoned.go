package ownership

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
)

// This file keeps a task for its owner when the send that made it has no client any more.

const (
	// maxAbandoned is the most sends of one caller that wait on for the agent's answer.
	maxAbandoned = 100
	// maxUnsaved is the most that wait for the store.
	maxUnsaved = 1000
	// savePause is the time between two attempts to store an answer's ids.
	savePause = time.Second
)

// detachedSend outlives its client until the agent has named the task. The agent is doing
// the work either way, and without the id its owner could never reach it.
type detachedSend struct {
	step      *Step
	clientCtx context.Context
	// cancel ends the request to the agent.
	cancel       context.CancelFunc
	stopWatching func() bool

	mu       sync.Mutex
	sent     bool
	answered bool
	limit    *time.Timer // runs while the call counts as abandoned
}

// detach returns the context for the request to the agent. The send must be ended.
func (s *Step) detach(clientCtx context.Context) (context.Context, *detachedSend) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(clientCtx))
	d := &detachedSend{step: s, clientCtx: clientCtx, cancel: cancel}
	d.stopWatching = context.AfterFunc(clientCtx, d.clientLeft)
	return ctx, d
}

// onSend keeps back a message whose client has left.
func (d *detachedSend) onSend() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.clientCtx.Err()
	d.sent = err == nil
	return err
}

func (d *detachedSend) wasSent() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.sent
}

func (d *detachedSend) clientLeft() {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case !d.sent || d.answered:
		d.cancel()
	case errors.Is(context.Cause(d.clientCtx), upstream.ErrEnded):
		d.giveUp("its stream was ended by the gateway")
	case !d.step.Abandoned.Open(d.step.QuotaKey, maxAbandoned):
		d.giveUp("its caller has too many sends that were left waiting")
	default:
		d.limit = time.AfterFunc(d.step.WaitForIDs, func() { d.giveUp("the agent did not name it within wait_for_ids") })
	}
}

func (d *detachedSend) giveUp(why string) {
	d.step.Ledger.Log().Warn("a client left a send, and any task that it made has no owner", zap.String("cause", why))
	d.cancel()
}

// stopWaiting says that there is nothing more to wait for. From then on the request to the
// agent lasts only as long as its client.
func (d *detachedSend) stopWaiting() (clientHasLeft bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.answered = true
	if d.limit != nil {
		d.limit.Stop()
		d.limit = nil
		d.step.Abandoned.Close(d.step.QuotaKey)
	}
	clientHasLeft = d.clientCtx.Err() != nil
	if clientHasLeft {
		d.cancel()
	}
	return clientHasLeft
}

func (d *detachedSend) end() {
	d.stopWatching()
	d.stopWaiting()
	d.cancel()
}

// learnLater goes on trying to store the ids in a response that the store has failed to
// take. The client has been told that its send may have run, and can then find out.
func (s *Step) learnLater(send *upstream.Request, seen ledger.Sighting) {
	own, quotaKey := s.Ledger.Copy(), "unsaved "+s.QuotaKey // counted apart from the caller's other sends
	giveUp := func(why string) {
		own.Log().Error("a task has no owner, as the store could not record it", zap.Strings("task_id", seen.Tasks), zap.String("cause", why))
	}
	if !s.Abandoned.Open(quotaKey, maxUnsaved) {
		giveUp("its caller has too many sends that are waiting")
		return
	}
	call, route := send.Call, send.Route
	go func() {
		defer s.Abandoned.Close(quotaKey)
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
