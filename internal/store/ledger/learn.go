package ledger

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Sighting is what one of the agent's messages says of tasks.
type Sighting struct {
	view.IDs
	Status view.Status
}

// Learn makes the ids in a response to a call the caller's, durably. The response must
// not reach the client unless that succeeds. If one id is another's, none is claimed: a
// task in another's context could be read by neither.
func (l *Ledger) Learn(ctx context.Context, call *protocol.Call, seen Sighting, route *replica.Route) *protocol.Error {
	subjects := l.with(l.with(make([]subject, 0, maxRecent), taskKind, seen.Tasks...), contextKind, seen.Contexts...)
	save := l.create
	if !call.Operation.Sends() || call.TaskID != "" { // any other send makes its task anew
		save = l.update
		if refusal := l.CheckSameTask(ctx, cmp.Or(seen.Tasks...), cmp.Or(seen.Contexts...)); refusal != nil {
			return refusal
		}
	}
	sawOthers := false
	refusal := save(ctx, subjects, func(s subject, record *store.Record) (needed need, _ *protocol.Error) {
		if !record.Exists() {
			if !l.Claims.cover(call, s) {
				return unchanged, nil
			}
			record.Owner, needed = l.owners[0], essential
		}
		if !l.owns(*record) {
			sawOthers = true
			return unchanged, Withheld(whose(s, *record))
		}
		needed = max(needed, l.use(s, record))
		if s.kind == taskKind {
			return max(needed, noteTask(record, cmp.Or(seen.Contexts...), seen.Status, route, false)), nil
		}
		if record.Sends > 0 {
			record.Sends, needed = 0, max(needed, useful)
		}
		// A conversation goes on where its latest message went.
		return max(needed, noteReplica(record, route, call.Operation.Sends() && call.TaskID == "")), nil
	})
	if sawOthers && call.Operation.Sends() && !l.failedCheck {
		return cmp.Or(l.contestOthers(ctx, subjects, cmp.Or(seen.Contexts...)), refusal)
	}
	return refusal
}

// CheckMentions returns an error if an id is another's. With unknownToo it does so for an id without
// an owner as well.
func (l *Ledger) CheckMentions(ctx context.Context, ids view.IDs, unknownToo bool) error {
	subjects := l.with(l.with(nil, taskKind, ids.Tasks...), contextKind, ids.Contexts...)
	records, known := l.recall(subjects)
	if !known {
		var refusal *protocol.Error
		records, refusal = l.read(ctx, subjects)
		if refusal != nil {
			return refusal.Cause
		}
	}
	for i, record := range records {
		if !l.owns(record.Record) && (unknownToo || record.Exists()) {
			return whose(subjects[i], record.Record)
		}
	}
	return nil
}

// Withheld returns the error for a response that may not reach the client.
func Withheld(cause error) *protocol.Error {
	return protocol.Errorf(protocol.InvalidAgentResponse, "the agent's answer was withheld").Because(fmt.Errorf("in the agent's answer, %w", cause))
}

// stirredFor is how long an agent may take to change a task after it has got a call for it.
const stirredFor = 10 * time.Minute

// noteTask brings a task's record up to date with what the agent has just said of it. Without
// withProgress, it leaves out the changes of a task that goes on running.
func noteTask(record *store.Record, contextID string, status view.Status, route *replica.Route, withProgress bool) (needed need) {
	if record.Missing != (store.Absence{}) || record.Text == "" && contextID != "" {
		record.Missing, record.Text, needed = store.Absence{}, cmp.Or(record.Text, contextID), useful
	}
	// A task stays with a replica that is only down, as that may still be running it.
	needed = max(needed, noteReplica(record, route, !route.HomeListed()))

	state := cmp.Or(status.State, record.State)
	changed := state != record.State || !status.Updated.IsZero() && !status.Updated.Equal(record.Updated)
	// Responses can overtake each other.
	isOlder := !status.Updated.IsZero() && status.Updated.Before(record.Updated)
	if view.Terminal(record.State) && !view.Terminal(state) && !status.Updated.After(record.Updated) {
		return needed
	}
	switch {
	case changed && isOlder && state == view.InputRequired: // No list would ask about the task again.
		record.Stirred = time.Now().UnixMilli()
	case record.Stirred == 0 || status.State == 0:
	case view.Terminal(state), time.Since(time.UnixMilli(record.Stirred)) > stirredFor, hasMovedOn(record, status):
		record.Stirred, needed = 0, useful
	}
	// A list asks about running tasks anyway, so each event of a stream is not worth a write.
	if record.Updated.IsZero() || changed && (withProgress || view.Settled(state) || view.Settled(record.State)) {
		record.State, record.Updated, needed = state, status.Updated, useful
		if record.Updated.IsZero() { // the agent does not say, so it is when the gateway found out
			record.Updated = time.Now()
		}
	}
	return needed
}

// hasMovedOn reports whether a status cannot be, or be followed unnoticed by, the question that the latest
// call to the task has answered. Only a timestamp tells that. Since the agent's clock may be ahead, a
// question counts as a new one only if the gateway has seen the one before.
func hasMovedOn(record *store.Record, status view.Status) bool {
	if status.State != view.InputRequired {
		return !status.Updated.IsZero()
	}
	return record.State == view.InputRequired && status.Updated.After(record.Updated) && status.Updated.After(time.UnixMilli(record.Stirred))
}

// noteReplica records the replica that has answered, if the record has none yet, or
// may move and has been answered for by another.
func noteReplica(record *store.Record, route *replica.Route, mayMove bool) need {
	chosen := route.Chosen()
	if chosen == (replica.Replica{}) || chosen == record.Replica || record.Replica != (replica.Replica{}) && (!mayMove || !route.Diverted()) {
		return unchanged
	}
	record.Replica = chosen
	return useful
}
