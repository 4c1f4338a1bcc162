package dedupe

import (
	"bytes"
	"cmp"
	"context"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file passes a first send on, and notes its result before the client gets that.

// maxReply is the size of the largest Message that is kept, as JSON of A2A 1.0.
const maxReply = 64<<10 - sealed.Overhead

// first receives the response to a send that is no repeat.
type first struct {
	upstream.Attempt
	step    *Step
	request *upstream.Request
	claim   *claim
	blocks  bool

	// phase is that of the result which has been noted, or running.
	phase phase
	// heard says that the agent has sent a result, which may have been no answer to the message yet.
	heard, failed bool
	// hasArtifact says that the agent has worked on the task which the message continues.
	hasArtifact bool
	// state is the task's, as the stream has last told it.
	state view.State
	// endsWithReply says that the latest event is the send's answer, if the stream ends there. reply
	// is that event, unless it is too large.
	endsWithReply bool
	reply         []byte
}

func (s *Step) sendFirst(request *upstream.Request, to upstream.Receiver, c *claim, blocks bool) *protocol.Error {
	f := &first{Attempt: upstream.Attempt{Receiver: to}, step: s, request: request, claim: c, blocks: blocks, phase: running}
	watched := f.Of(request)
	watched.ReadsResponse = true
	watched.OnOutline = func(outline *view.Message) {
		if !outline.ErrorObject().Given() {
			f.take(outline, false)
		}
		if request.OnOutline != nil {
			request.OnOutline(outline)
		}
	}
	defer func() { // also if a later handler aborts the response
		switch {
		case f.phase != running:
		case f.hasArtifact && request.Call.TaskID != "":
			f.concludeWithTask(request.Call.TaskID)
		case f.WasSent():
			f.conclude(note{Phase: unknown}, nil)
		default:
			f.conclude(note{Phase: didNothing}, nil)
		}
	}()

	err := s.Next.Do(watched, f)
	endedWell := err == nil && !f.failed && upstream.GRPCError(f.Header()) == nil && request.HTTP.Context().Err() == nil
	switch {
	case endedWell && f.endsWithReply && !view.Settled(f.state):
		f.concludeWithReply(f.reply)
	case f.phase != running:
	case !f.heard && f.DidNothing(err):
		f.conclude(note{Phase: didNothing}, nil)
	case endedWell && f.heard && request.Call.TaskID != "":
		f.concludeWithTask(request.Call.TaskID)
	case err.AgentReason() == protocol.Unavailable: // which would invite a repeat, although that cannot go through
		return protocol.Unreachable(err)
	}
	return err
}

func (f *first) Receive(reply upstream.Reply) *protocol.Error {
	f.failed = f.failed || reply.Failure != nil
	if reply.Message != nil && reply.Failure == nil {
		f.take(reply.Message, true)
	}
	return f.Attempt.Receive(reply)
}

// take notes what one of the agent's messages says of the send's result.
func (f *first) take(response *view.Message, isWhole bool) {
	event, call := response.Event(), f.request.Call
	f.heard, f.hasArtifact = true, f.hasArtifact || event.Kind == view.ArtifactEvent
	if event.Kind == view.NoEvent || event.Kind == view.UnknownEvent || f.phase == running && call.LeavesQuestionOpen(event) {
		return
	}
	f.endsWithReply, f.reply = false, nil
	if event.Kind != view.MessageEvent {
		f.state = cmp.Or(event.Status().State, f.state)
		if id := event.TaskID(); id != "" && f.phase != hasTask {
			f.concludeWithTask(id)
		}
		return
	}

	// After a task, a Message is the answer only in A2A 0.3, and only if the stream ends with it.
	f.endsWithReply = f.phase == hasTask && call.Version.Traits().MessageEndsTask && !event.IsUsers()
	if isWhole && (f.endsWithReply || f.phase != hasTask) {
		f.reply = f.copyReply(response)
	}
	if f.phase != hasTask {
		f.concludeWithReply(f.reply)
	}
}

// copyReply returns a Message as JSON of A2A 1.0, or nil if that is too large or cannot be written.
func (f *first) copyReply(response *view.Message) []byte {
	// A fault that copying meets is no reason to keep the reply from the first client.
	own, out := response.With(response.Bytes()), f.request.Memory.Buffer(buffer.Response, maxReply)
	defer own.Release()
	defer out.Release()
	w := view.NewWriter(view.JSON, &out)
	w.KeepsUnknown = true
	w.CopyEvent(own)
	if w.Close() != nil || own.Err() != nil {
		return nil
	}
	return bytes.Clone(out.Bytes())
}

func (f *first) concludeWithTask(id string) {
	home := f.request.Route.Chosen()
	returnedEarly := f.blocks && !f.request.Call.Operation.Streams() && !view.Settled(f.state)
	f.conclude(note{Phase: hasTask, TaskID: id, Address: home.Address, Position: home.Position, ReturnedEarly: returnedEarly}, nil)
}

// concludeWithReply lets large replies take only half of the caller's room, so that they never keep it from sending.
func (f *first) concludeWithReply(reply []byte) {
	if len(reply)+sealed.Overhead > store.SealedSizes[0] {
		// If the store has failed, it will not take the reply for now either.
		if hasRoom, err := f.step.Ledger.HasSealedRoom(context.Background(), f.step.Ledger.Book().MaxTasks/2); !hasRoom && err == nil {
			reply = nil
		}
	}
	f.conclude(note{Phase: hasReply}, reply)
}

func (f *first) conclude(result note, content []byte) {
	f.phase = result.Phase
	f.claim.conclude(result, content)
}
