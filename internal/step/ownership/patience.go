package ownership

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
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

// patience lets a send outlive its client until the agent has named the task. The agent
// is doing the work either way, and without the id its owner could never reach it.
type patience struct {
	guard  *Guard
	log    func() *zap.Logger
	caller string
	client context.Context
	// cancel ends the request to the agent.
	cancel       context.CancelFunc
	stopWatching func() bool

	mu       sync.Mutex
	sent     bool
	answered bool
	limit    *time.Timer // runs while the call counts as abandoned
}

// newPatience returns the context for the request to the agent. The patience must be
// ended.
func newPatience(client context.Context, ledger *Ledger, caller string) (context.Context, *patience) {
	p := &patience{guard: ledger.guard, log: ledger.log, caller: caller, client: client}
	ctx, cancel := context.WithCancel(context.WithoutCancel(client))
	p.cancel, p.stopWatching = cancel, context.AfterFunc(client, p.clientLeft)
	return ctx, p
}

// send is an [upstream.Request.OnSend]. It keeps back a message whose client has left.
func (p *patience) send() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	err := p.client.Err()
	p.sent = err == nil
	return err
}

func (p *patience) wasSent() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sent
}

func (p *patience) clientLeft() {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case !p.sent || p.answered:
		p.cancel()
	case errors.Is(context.Cause(p.client), upstream.ErrEnded):
		p.giveUp("its stream was ended by the gateway")
	case p.guard.Abandoned.Open(p.caller, maxAbandoned) != nil:
		p.giveUp("its caller has too many sends that were left waiting")
	default:
		p.limit = time.AfterFunc(p.guard.Patience, func() { p.giveUp("the agent did not name it within wait_for_ids") })
	}
}

func (p *patience) giveUp(why string) {
	p.log().Warn("a client left a send, and any task that it made has no owner", zap.String("cause", why))
	p.cancel()
}

// stop says that there is nothing more to wait for. From then on the request to the
// agent lasts only as long as its client.
func (p *patience) stop() (clientHasLeft bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.answered = true; p.limit != nil {
		p.limit.Stop()
		p.limit = nil
		p.guard.Abandoned.Close(p.caller)
	}
	if clientHasLeft = p.client.Err() != nil; clientHasLeft {
		p.cancel()
	}
	return clientHasLeft
}

func (p *patience) end() {
	p.stopWatching()
	p.stop()
	p.cancel()
}

// learnLater goes on trying to store the ids in an answer that the store has failed to
// take. The client has been told that its send may have run, and can then find out.
func (r *recorder) learnLater(answer protocol.Answer) {
	ledger := new(*r.owner.Ledger) // the call goes on with its own
	ledger.recent = nil
	guard, caller := ledger.guard, "unsaved "+r.owner.Caller // counted apart from its other sends
	giveUp := func(why string) {
		ledger.log().Error("a task has no owner, as the store could not record it", zap.Strings("task_id", answer.Tasks), zap.String("cause", why))
	}
	if guard.Abandoned.Open(caller, maxUnsaved) != nil {
		giveUp("its caller has too many sends that are waiting")
		return
	}
	call, route := r.call, r.route
	go func() {
		defer guard.Abandoned.Close(caller)
		ctx := context.Background()
		for deadline := time.Now().Add(guard.Patience); time.Now().Before(deadline); {
			time.Sleep(savePause)
			if guard.Store.Writable(ctx) == nil && !causedBy(ledger.learn(ctx, call, answer, route), store.ErrFailed) {
				return
			}
		}
		giveUp("the store did not recover within wait_for_ids")
	}()
}
