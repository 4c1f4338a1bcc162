package mcp

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"github.com/google/uuid"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file sends a message, and follows its task until that needs nobody to wait for it.

const (
	// streamGrace is how long a stream that has said all may take to close. Cutting it off
	// would cost the connection to the agent.
	streamGrace = 250 * time.Millisecond
	// lastFetch is how long after the end of the wait the agent may take to return the task.
	lastFetch = 2 * time.Second

	maxProgressText = 1000
)

// send is a send_message call.
type send struct {
	*toolCall
	// admitted is the call that the rules have let in, with the client's context.
	admitted *upstream.Request
	deadline time.Time
	// heard says that the agent has answered.
	heard bool
	// mayBeStale says that the task, which waits for input, may be as it was before the message.
	mayBeStale bool
	// lastProgress is the last progress that a status has given.
	lastProgress string
}

func (c *toolCall) sendMessage(a arguments) *sdk.CallToolResult {
	s := &send{toolCall: c, deadline: time.Now().Add(c.config.Wait)}
	call, parts := &protocol.Call{Operation: protocol.SendMessage, TaskID: a.shortText("task_id", view.MaxID), ContextID: a.shortText("context_id", view.MaxID)}, a.parts()
	if c.Gateway.MayStream() {
		call.Operation = protocol.SendStreamingMessage
	}
	for _, part := range parts {
		if mediaType := cmp.Or(part.MediaType.Text(), part.Kind.DefaultMediaType()); !slices.Contains(call.MediaTypes, mediaType) {
			call.MediaTypes = append(call.MediaTypes, mediaType)
		}
	}
	var err *protocol.Error
	s.admitted, err = c.admit(a, call)
	if err == nil {
		err = s.deliver(parts)
	}
	if err == nil && !s.settled() && (!s.heard || time.Now().Before(s.deadline)) {
		err = s.poll()
	}
	if s.mayBeStale {
		s.task.Resume()
	}
	return c.taskResult(err)
}

func (s *send) settled() bool { return s.task.Settled() && !s.mayBeStale }

// withinWait returns the context for fetching the task.
func (s *send) withinWait() (_ context.Context, stop func()) {
	return upstream.Within(s.admitted.HTTP.Context(), max(time.Until(s.deadline), 0)+lastFetch)
}

// contextID returns the context to send the message in. That of a task has to be named, or Python
// agents make up a new one.
func (s *send) contextID() (id string, _ *protocol.Error) {
	call := s.admitted.Call
	id = cmp.Or(call.ContextID, s.Gateway.ContextOf(call.TaskID))
	if id != "" || call.TaskID == "" {
		return id, nil
	}
	fetching, stop := s.withinWait()
	defer stop()
	followUp := upstream.FollowUp{Agent: s.Gateway, Send: s.admitted, TaskID: call.TaskID}
	err := followUp.Fetch(fetching, func(task *view.Message) *protocol.Error {
		id = task.Event().ContextID()
		return nil
	})
	// If a retry would not help either, the agent has to do without.
	if err != nil && (err.RetryAfter > 0 || err.RetryAdvice != "") {
		return "", err
	}
	return id, nil
}

// request returns the send for the agent.
func (s *send) request(parts []view.Part) (*upstream.Request, *protocol.Error) {
	call := s.admitted.Call
	contextID, err := s.contextID()
	if err != nil {
		return nil, err
	}
	return s.admitted.Derive(protocol.Outgoing{Operation: call.Operation, Params: func(w *view.Writer) {
		w.Expect(len(s.arguments.Raw()) + 256)
		w.Object("message", func() {
			w.Text("messageId", uuid.NewString())
			w.Text("contextId", contextID)
			w.Text("taskId", call.TaskID)
			w.Enum("role", int32(a2apb.Role_ROLE_USER))
			w.List("parts", func() {
				for _, part := range parts {
					w.Part(part)
				}
			})
		})
		// A send that blocks would not name a new task before that has ended. One that returns
		// at once might show an existing task with the very question that the message answers.
		w.Object("configuration", func() {
			w.SendOptions(view.SendOptions{Blocks: call.Operation.Streams() || call.TaskID != "", HistoryLength: historyLength})
		})
	}})
}

// deliver sends the message, and reads the agent's response or its stream. Once the task has an id
// to fetch it by, it stops reading at the deadline.
func (s *send) deliver(parts []view.Part) *protocol.Error {
	request, err := s.request(parts)
	if err != nil {
		return err
	}
	ctx, call := request.HTTP.Context(), request.Call
	reading, stop := context.WithCancel(ctx)
	defer stop()
	timer := time.AfterFunc(time.Until(s.deadline), stop)
	defer timer.Stop()
	timer.Stop()
	// The id of a task that goes on is known from the start. Even so, the wait must not end
	// before the agent has the message, or that would be lost without an error.
	request.HTTP, request.OnSend = request.HTTP.WithContext(reading), func() error {
		if call.TaskID != "" {
			timer.Reset(max(time.Until(s.deadline), min(lastFetch, s.config.Wait)))
		}
		return nil
	}

	var unusable *protocol.Error
	err = s.ask(request, func(response *view.Message) *protocol.Error {
		unusable = s.takeEvent(response)
		if s.settled() {
			timer.Reset(streamGrace)
		} else if s.task.ID != "" {
			timer.Reset(time.Until(s.deadline))
		}
		return unusable
	})
	switch {
	case unusable != nil, ctx.Err() != nil:
		return err
	case reading.Err() == nil && err == nil: // the agent has said all
		s.mayBeStale = false
		s.task.End()
	case reading.Err() == nil && !s.settled():
		return err
	}
	if !s.task.Replied {
		s.task.ID = cmp.Or(s.task.ID, call.TaskID)
	}
	if !s.task.Replied && s.task.ID == "" {
		return protocol.Unreadable(errors.New("the response names no task"))
	}
	return nil
}

// takeEvent takes the result of the send, or an event of its stream.
func (s *send) takeEvent(response *view.Message) *protocol.Error {
	event, call := response.Event(), s.admitted.Call
	if event.Kind == view.NoEvent || event.Kind == view.UnknownEvent && !call.Operation.Streams() {
		response.Body().Fail("must be a task, a message or an update")
	}
	fresh, err := s.task.Apply(event)
	if failure := upstream.ResponseError(cmp.Or(response.Err(), err)); failure != nil || event.Kind == view.UnknownEvent {
		return failure
	}
	s.mayBeStale = event.Kind == view.ArtifactEvent && s.mayBeStale || event.Kind == view.TaskEvent && !s.heard && call.LeavesQuestionOpen(event)
	s.heard = true
	s.reportProgress(event.Kind, fresh)
	return nil
}

// poll fetches the task again and again, as the agent has not streamed it to its end.
func (s *send) poll() *protocol.Error {
	fetching, stop := s.withinWait()
	defer stop()
	followUp := upstream.FollowUp{Agent: s.Gateway, Send: s.admitted, TaskID: s.task.ID, HistoryLength: historyLength}
	err := followUp.Poll(fetching, s.deadline, func(task *view.Message) (done bool, _ *protocol.Error) {
		if err := cmp.Or(s.takeTask(task), upstream.ResponseError(task.Err())); err != nil {
			return true, err
		}
		s.mayBeStale, s.heard = !s.heard && view.Interrupted(s.task.State), true
		s.reportProgress(view.TaskEvent, nil)
		return s.settled(), nil
	})
	switch {
	case err == nil || s.admitted.HTTP.Context().Err() != nil:
		return err
	case s.heard && fetching.Err() != nil:
		return nil
	case fetching.Err() != nil:
		err = protocol.Unreachable(errors.New("the agent has not answered within the wait"))
	}
	// Nobody may take this for a failure of the send, and repeat that.
	lost := *err
	lost.Message = "the message has been sent, so do not send it again, but call get_task later. Fetching the task failed: " + err.Message
	return lost.Retry(0, "")
}

// reportProgress tells the client of an event that has not settled the task. fresh is the text that
// it has added to an artifact.
func (s *send) reportProgress(kind view.EventKind, fresh []byte) {
	if s.notify == nil || s.mayBeStale || s.settled() {
		return
	}
	text, state := wire.Clip(fresh, maxProgressText), view.StateName(s.task.State)
	if kind != view.ArtifactEvent {
		text = cmp.Or(wire.Clip(s.task.StatusText(), maxProgressText), "The task is "+state+".")
		if text == s.lastProgress && kind == view.TaskEvent { // a task that has not moved is no progress
			return
		}
		s.lastProgress = text
	}
	s.notify(&sdk.ProgressNotificationParams{Message: text, Meta: sdk.Meta{"task_id": s.task.ID, "context_id": s.task.ContextID, "state": state}})
}
