package ownership

import (
	"cmp"
	"context"
	"fmt"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// learn makes the ids in an answer to a call the caller's, durably. The answer must
// not reach the client unless that succeeds. If one id is another's, none is claimed: a
// task in another's context could be read by neither.
func (l *Ledger) learn(ctx context.Context, call *protocol.Call, answer protocol.Answer, route *replica.Route) *protocol.Error {
	subjects := l.with(l.with(make([]subject, 0, maxRecent), taskKind, answer.Tasks...), contextKind, answer.Contexts...)
	if !call.Operation.Sends() || call.TaskID != "" { // any other send makes its task anew
		if refusal := l.checkSameTask(ctx, cmp.Or(answer.Tasks...), cmp.Or(answer.Contexts...)); refusal != nil {
			return refusal
		}
	}
	sawOthers := false
	refusal := l.update(ctx, subjects, func(s subject, record *store.Record) (needed need, _ *protocol.Error) {
		if !record.Exists() {
			if !l.Rollout.claims(call, s) {
				return unchanged, nil
			}
			record.Owner, needed = l.owners[0], essential
		}
		if !l.owns(*record) {
			sawOthers = true
			return unchanged, withheld(whose(s, *record))
		}
		needed = max(needed, l.use(s, record))
		if s.kind == taskKind {
			return max(needed, noteTask(record, cmp.Or(answer.Contexts...), answer.Status, route)), nil
		}
		if record.Sends > 0 {
			record.Sends, needed = 0, max(needed, useful)
		}
		// A conversation goes on where its latest message went.
		return max(needed, noteReplica(record, route, call.Operation.Sends() && call.TaskID == "")), nil
	})
	if sawOthers && call.Operation.Sends() && !l.namedOthers {
		return cmp.Or(l.contestOthers(ctx, subjects, cmp.Or(answer.Contexts...)), refusal)
	}
	return refusal
}

func withheld(cause error) *protocol.Error {
	return protocol.Errorf(protocol.InvalidAgentResponse, "the agent's answer was withheld").Because(fmt.Errorf("in the agent's answer, %w", cause))
}

// noteTask brings a task's record up to date with what the agent has just said of it.
func noteTask(record *store.Record, contextID string, status protocol.TaskStatus, route *replica.Route) (needed need) {
	if record.Missing != (store.Absence{}) || record.Text == "" && contextID != "" {
		record.Missing, record.Text, needed = store.Absence{}, cmp.Or(record.Text, contextID), useful
	}
	// A task stays with a replica that is only down, as that may still be running it.
	needed = max(needed, noteReplica(record, route, !route.HomeListed()))

	state := cmp.Or(status.State, record.State)
	changed := state != record.State || !status.Updated.IsZero() && !status.Updated.Equal(record.Updated)
	// A list asks about running tasks anyway, so their progress is not worth a write.
	if record.Updated.IsZero() || changed && (!running(state) || !running(record.State)) {
		record.State, record.Updated, needed = state, status.Updated, useful
		if record.Updated.IsZero() { // the agent does not say, so it is when the gateway found out
			record.Updated = time.Now()
		}
	}
	return needed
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

// running reports whether a task in this state may change without a call.
func running(state a2apb.TaskState) bool { return !wire.Terminal(state) && !wire.Interrupted(state) }
