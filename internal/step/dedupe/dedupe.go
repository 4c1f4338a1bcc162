// Package dedupe keeps the repeat of a send from the agent (§3.3.1 of the A2A specification), and
// answers it with the result of the first.
//
// Before a send leaves, it takes a record in the store under a hash of its caller, tenant and content.
// Only one send can, on whichever gateway. That one keeps the record alive while it runs, and then
// notes its result there. It deletes the record only if the agent is sure to have done nothing.
package dedupe

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

const (
	// The pause between two looks of a waiting repeat grows from firstPause. It ends at storePause
	// while the repeat waits for the first send, and at agentPause while it waits for the task.
	firstPause = 20 * time.Millisecond
	storePause = 250 * time.Millisecond
	agentPause = time.Second
)

// Step deduplicates one client's send. Its caller must not be anonymous.
type Step struct {
	Next   upstream.Upstream
	Ledger *ledger.Ledger
	Tenant string
	// Window is how long a send is remembered after its result.
	Window time.Duration
	// AdmitNew decides whether a send that is no repeat may go on.
	AdmitNew func() *protocol.Error
	// Refuse is given each refusal for lack of room. The send goes on if it returns nil.
	Refuse func(*protocol.Error) *protocol.Error
	// OnRepeat is called if the send is answered as a repeat.
	OnRepeat func()
}

// Do implements [upstream.Upstream].
func (s *Step) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	if !request.Call.Operation.Sends() {
		return s.Next.Do(request, to)
	}
	ctx, params := request.HTTP.Context(), request.Message.Body()
	if params.Get("message").Get("messageId").Blank() {
		if refusal := s.AdmitNew(); refusal != nil {
			return refusal
		}
		return s.Next.Do(request, to)
	}
	options := params.Get("configuration").SendOptions()
	fingerprint, err := request.Message.Fingerprint(request.Memory)
	if refusal := upstream.RequestError(cmp.Or(request.Message.Err(), err)); refusal != nil {
		return refusal
	}
	records, err := s.Ledger.Sealed(ctx)
	if err != nil {
		return storeFailed(err)
	}
	// The index stands for the agent and the caller, and is another once that has been forgotten.
	key := store.Hash("send", string(records.Index[:]), s.Tenant, string(fingerprint))

	r := &repeat{Step: s, send: request, to: to, blocks: options.Blocks, historyLength: options.HistoryLength}
	for pause := firstPause; ; {
		record, err := records.Get(ctx, key)
		if err != nil {
			return storeFailed(err)
		}
		if record.Label == "" && r.followed == nil {
			claimed, refusal := s.claim(ctx, records, record)
			if refusal != nil {
				return refusal
			} else if claimed != nil {
				return s.sendFirst(request, to, claimed, options.Blocks)
			}
			continue // another send has been quicker
		}
		if done, refusal := r.look(record); done || refusal != nil {
			return refusal
		}
		longest := storePause
		if r.followed != nil {
			longest = agentPause
		}
		select {
		case <-ctx.Done():
			s.OnRepeat()
			return protocol.Unreachable(ctx.Err())
		case <-time.After(pause):
			pause = min(pause*3/2, longest)
		}
	}
}

// claim takes a record that does not exist. It returns neither a claim nor an error if another send
// has taken it meanwhile.
func (s *Step) claim(ctx context.Context, records sealed.Records, record sealed.Record) (*claim, *protocol.Error) {
	if refusal := s.AdmitNew(); refusal != nil {
		return nil, refusal
	}
	limit := s.Ledger.Book().MaxTasks
	switch hasRoom, err := s.Ledger.HasSealedRoom(ctx, limit); {
	case err != nil:
		return nil, storeFailed(err)
	case !hasRoom:
		refusal := protocol.Errorf(protocol.RateLimited, "this caller has sent more messages than can be remembered, so it can send no new one until some are %s old", s.Window)
		if s.Refuse(refusal.Because(errors.New("`deduplicate` remembers up to max_tasks sends of a caller")).Retry(time.Minute, "")) != nil {
			return nil, refusal
		}
	}
	c, err := newClaim(records, record, s.Window, s.Ledger.Log)
	if err != nil {
		return nil, storeFailed(err)
	}
	return c, nil
}

func storeFailed(err error) *protocol.Error {
	return protocol.Unavailablef(err, "the gateway cannot check right now whether this message is a repeat")
}
