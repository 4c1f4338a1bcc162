package ledger

import (
	"context"
	"fmt"

	"github.com/caddya2a/caddy-a2a/internal/base/uuidtext"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file deals with an agent that gives out an id twice, as one does that counts from 1 after
// a restart. What is under such an id may be either caller's, so it belongs to neither.

// contestOthers takes from other callers the ids in the answer to a send. Their subjects have
// the task first.
//
// The answer may also be another caller's task as it was, from an agent that has taken the
// message for a repeat. That caller keeps its ids if they are random, as they are then sure to
// mean what they did. Otherwise anyone could take a task away by repeating its message id.
func (l *Ledger) contestOthers(ctx context.Context, subjects []subject, contextID string) *protocol.Error {
	looksUnchanged := false
	return l.update(ctx, subjects, func(s subject, record *store.Record) (need, *protocol.Error) {
		isOthers := record.Exists() && !l.owns(*record)
		if s.kind == taskKind {
			looksUnchanged = isOthers && !ContextsDiffer(record.Text, contextID)
		}
		if !isOthers || looksUnchanged && uuidtext.IsRandom(s.id) {
			return unchanged, nil
		}
		return l.contest(record), nil
	})
}

// CheckSameTask refuses a task that the agent returns under an id of the caller's, but in a
// context that is not the caller's. The agent has then given the id to another send, whose
// response is yet to come or did not have the id.
func (l *Ledger) CheckSameTask(ctx context.Context, taskID, contextID string) *protocol.Error {
	if taskID == "" || contextID == "" || uuidtext.IsRandom(taskID) {
		return nil
	}
	var ownsContext, moved bool
	subjects := []subject{l.subject(contextKind, contextID), l.subject(taskKind, taskID)}
	refusal := l.update(ctx, subjects, func(s subject, record *store.Record) (need, *protocol.Error) {
		if s.kind == contextKind {
			ownsContext = l.owns(*record)
			return unchanged, nil
		}
		moved = !ownsContext && ContextsDiffer(record.Text, contextID)
		switch {
		case !moved:
			return unchanged, nil
		case !l.owns(*record): // It has been lost since the call was let in.
			return unchanged, Withheld(whose(s, *record))
		}
		return l.contest(record), nil
	})
	if refusal == nil && moved {
		return Withheld(fmt.Errorf("the task has changed its context, and so %w", ErrGivenOutTwice))
	}
	return refusal
}

// ContextsDiffer is false if either context is unknown.
func ContextsDiffer(a, b string) bool { return a != "" && b != "" && !uuidtext.Same(a, b) }

// contest gives a record to nobody. A task's record keeps its context, for later comparisons.
func (l *Ledger) contest(record *store.Record) need {
	needed := l.renew(record)
	if contextID := record.Text; record.Owner != store.Contested {
		giveTo(store.Contested, record)
		record.Text, needed = contextID, essential
	}
	return needed
}
