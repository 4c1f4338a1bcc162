// Package ownership keeps callers' tasks and contexts apart (§13.1 of the A2A
// specification), whether or not the agent does.
package ownership

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Guard holds the ownership of one agent.
type Guard struct {
	Store store.Owners
	Agent string
	// Retention is how long ownership lasts after its last use.
	Retention time.Duration
}

// maxSettled bounds what one long stream remembers.
const maxSettled = 64

// Ledger is one caller's view during one call. It is not for concurrent use.
type Ledger struct {
	guard   *Guard
	tenant  string
	owner   store.Key
	aliases []store.Key // further owners that are the same caller
	settled []store.Key // known to be the caller's, and renewed
}

// Ledger returns the view of a caller, named by a text that only it has. What is
// stored under one of the aliases is the caller's too.
func (g *Guard) Ledger(caller, tenant string, aliases ...string) *Ledger {
	l := &Ledger{guard: g, tenant: tenant, owner: store.Hash("owner", caller)}
	for _, alias := range aliases {
		l.aliases = append(l.aliases, store.Hash("owner", alias))
	}
	return l
}

func (l *Ledger) owns(record store.Record) bool {
	return record.Owner == l.owner || slices.Contains(l.aliases, record.Owner)
}

func (l *Ledger) keys(kind string, ids ...string) (keys []store.Key) {
	for _, id := range ids {
		if id != "" {
			keys = append(keys, store.Hash(kind, l.guard.Agent, l.tenant, id))
		}
	}
	return keys
}

// The kinds of id. They are part of the stored format.
const (
	taskKind    = "task"
	contextKind = "context"
)

// Check refuses a call that names a task which is not the caller's, or another
// caller's context. A context that nobody has becomes the caller's.
func (l *Ledger) Check(ctx context.Context, call *protocol.Call) *protocol.Error {
	tasks := append(l.keys(taskKind, call.TaskID), l.keys(taskKind, call.OtherTaskIDs...)...)
	var contexts []store.Key
	if call.Operation != protocol.ListTasks { // there it only filters the caller's own
		contexts = l.keys(contextKind, call.ContextID)
	}
	if call.Operation.Sends() && len(tasks)+len(contexts) == 0 {
		// Without the store, the agent would work on a task that nobody can own.
		if _, err := l.guard.Store.Lookup(ctx, []store.Key{l.owner}); err != nil {
			return storeFailed(err)
		}
	}
	owned, err := l.settle(ctx, append(tasks, contexts...), len(tasks))
	if err != nil || owned {
		return err
	}
	// The same for another's and for an unknown one, or it would tell them apart.
	return protocol.Errorf(protocol.TaskNotFound, "task not found").
		Because(errors.New("the call names a task or context that is not this caller's"))
}

// Learn makes the ids in an answer the caller's, durably. The answer must not
// reach the client unless it succeeds.
func (l *Ledger) Learn(ctx context.Context, ids protocol.IDs) *protocol.Error {
	owned, err := l.settle(ctx, append(l.keys(taskKind, ids.Tasks...), l.keys(contextKind, ids.Contexts...)...), 0)
	if err != nil || owned {
		return err
	}
	return protocol.Errorf(protocol.InvalidAgentResponse, "the agent's answer was withheld").
		Because(errors.New("the agent answered with a task or context of another caller"))
}

// settle reports whether the keys are, or have now become, the caller's. The
// first mustExist keys must already belong to the caller. The others are claimed
// if nobody owns them.
func (l *Ledger) settle(ctx context.Context, keys []store.Key, mustExist int) (bool, *protocol.Error) {
	if mustExist == 0 {
		keys = slices.DeleteFunc(keys, func(key store.Key) bool { return slices.Contains(l.settled, key) })
	}
	if len(keys) == 0 {
		return true, nil
	}
	records, err := l.guard.Store.Lookup(ctx, keys)
	if err != nil {
		return false, storeFailed(err)
	}
	needed := time.Now().Add(l.guard.Retention)
	// A record keeps the owner that it has, even if that is an alias.
	writes := map[store.Key][]store.Key{}
	for i, record := range records {
		if i >= mustExist && record == (store.Record{}) {
			record.Owner = l.owner
		}
		if !l.owns(record) {
			return false, nil
		}
		if record.Expires.Before(needed) {
			writes[record.Owner] = append(writes[record.Owner], keys[i])
		}
	}
	for owner, due := range writes {
		// A record outlasts the retention by a hundredth, so that most uses
		// need no write.
		claimed, err := l.guard.Store.Claim(ctx, due, store.Record{Owner: owner, Expires: needed.Add(l.guard.Retention / 100)})
		if err != nil {
			return false, storeFailed(err)
		} else if !claimed {
			return false, nil
		}
	}
	if len(l.settled) > maxSettled {
		l.settled = nil
	}
	l.settled = append(l.settled, keys...)
	return true, nil
}

func storeFailed(err error) *protocol.Error {
	return protocol.Errorf(protocol.Unavailable, "task ownership cannot be checked right now; try again shortly").Because(err).Retry(time.Second)
}
