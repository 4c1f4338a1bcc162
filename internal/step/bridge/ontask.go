package bridge

import (
	"crypto/sha256"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file performs the operations on one existing task.

func (x *exchange) getTask(params value) *protocol.Error {
	return x.relay(func(t *translator) {
		o := t.object("params", params, "historyLength", "metadata")
		t.taskID()
		if length, ok := x.readHistoryLength(t, o.get("historyLength")); ok {
			t.number("historyLength", length)
		}
		t.metadata03(o.get("metadata"))
	}, (*translator).task)
}

func (x *exchange) cancelTask(params value) *protocol.Error {
	return x.relay(func(t *translator) {
		o := t.object("params", params, "metadata")
		if t.writesProto03() {
			t.string("name", "tasks/"+t.call.TaskID)
			t.refuseMetadata(o.get("metadata"))
			return
		}
		t.taskID()
		t.metadata(o.get("metadata"))
	}, (*translator).task)
}

// taskID writes the parameter that names the call's task.
func (t *translator) taskID() { t.string("id", t.call.TaskID) }

// metadata03 refuses metadata on an operation that has it only in 0.3's JSON-RPC.
func (t *translator) metadata03(v value) {
	if t.from == protocol.V03 {
		t.refuseMetadata(v)
	}
}

// refuseMetadata refuses metadata that the agent's interface cannot carry, rather than drop it.
func (t *translator) refuseMetadata(v value) {
	t.walk("metadata", v, '{', func(_, _ value) {
		speaks := string(t.to)
		if t.writesProto03() {
			speaks += " over HTTP+JSON"
		}
		t.fail("metadata", "cannot reach this agent: it speaks A2A "+speaks+", where "+string(t.call.Operation)+" has none")
	})
}

func (x *exchange) subscribe(params value) *protocol.Error {
	t := x.forAgent()
	o := t.object("params", params, "metadata")
	switch t.metadata03(o.get("metadata")); {
	case t.err != nil:
		return t.failure()
	case x.agentVersion == protocol.V03:
		return x.subscribe03()
	}
	err := x.relay((*translator).taskID, (*translator).anyEvent)
	if err == nil && !x.replied {
		return protocol.Unreadable(errNoEvents)
	}
	return err
}

// subscribe03 keeps two promises of 1.0 (§3.1.6) that 0.3 agents do not all keep:
// a subscription begins with the task, and a finished task has none.
func (x *exchange) subscribe03() *protocol.Error {
	var state a2apb.TaskState
	var firstTask [sha256.Size]byte
	err := x.fetchTask(func(task value, now a2apb.TaskState) *protocol.Error {
		if wire.Terminal(now) {
			return protocol.Errorf(protocol.UnsupportedOperation, "the task has ended, so there is nothing to subscribe to")
		}
		state, firstTask = now, sha256.Sum256(task)
		return x.reply(task, (*translator).taskAsEvent)
	})
	if err != nil {
		return err
	}

	heard := false
	err = x.ask(protocol.SubscribeToTask, (*translator).taskID, func(result value) *protocol.Error {
		repeated := !heard && sha256.Sum256(result) == firstTask
		if heard = true; repeated {
			return nil
		}
		return x.reply(result, (*translator).anyEvent)
	})
	if heard || err != nil && !err.FromAgent {
		return err
	}

	// The agent had nothing to subscribe to. The task may have moved on between the
	// two calls, or it may be waiting for the client. The Python SDK says "not found"
	// for both, since it only finds tasks that are running.
	moved := false
	failure := x.fetchTask(func(task value, now a2apb.TaskState) *protocol.Error {
		if moved = now != state; moved {
			return x.reply(task, (*translator).taskAsEvent)
		}
		return nil
	})
	if moved || err == nil || wire.Interrupted(state) && err.Reason == protocol.TaskNotFound {
		return failure
	}
	return err
}

// fetchTask asks the agent for the call's task.
func (x *exchange) fetchTask(take func(task value, state a2apb.TaskState) *protocol.Error) *protocol.Error {
	return x.ask(protocol.GetTask, (*translator).taskID, func(task value) *protocol.Error {
		t := x.forClient()
		state := t.stateOf(task)
		if err := t.failure(); err != nil {
			return err
		}
		return take(task, state)
	})
}
