package answer

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/google/uuid"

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

// HistoryLength leaves room for an answer that the agent gives nowhere but in its last messages.
const HistoryLength = 100

// Send is one message and the wait for its answer. It serves once.
type Send struct {
	Agent upstream.Upstream
	// Admitted is the call, which may stream and may name a task, with the client's context.
	Admitted *upstream.Request
	// Task is told all that the agent says.
	Task *Task
	// Wait is how long the task may take. It is then left as it is, which is no error.
	Wait time.Duration

	// Parts take about Size bytes. OnWritten, unless it is nil, is called once they are no longer needed.
	Parts     []view.Part
	Size      int
	OnWritten func()
	// ContextID is empty for a new context, or if that of the call's task is not known.
	ContextID string
	// OnProgress, unless it is nil, is told of each event that has not settled the task.
	OnProgress func(_ view.EventKind, text string)
	// FetchAdvice tells the client how to get the task, should following it fail.
	FetchAdvice string

	deadline time.Time
	// heard says that the agent has answered.
	heard bool
	// mayBeStale says that the task, which waits for input, may be as it was before the message.
	mayBeStale bool
	// lastProgress is the last progress that a status has given.
	lastProgress string
}

// Run sends the message, and returns when the task is settled or the wait is over.
func (s *Send) Run() *protocol.Error {
	s.deadline = time.Now().Add(s.Wait)
	err := s.deliver()
	if err == nil && !s.settled() && (!s.heard || time.Now().Before(s.deadline)) {
		err = s.afterSending(s.poll())
	}
	if s.mayBeStale {
		s.Task.Resume()
	}
	return err
}

// Await is Run without a message, for the call's task.
func (s *Send) Await() *protocol.Error {
	s.deadline, s.Task.ID = time.Now().Add(s.Wait), s.Admitted.Call.TaskID
	fetching, stop := s.withinWait()
	defer stop()
	err := s.followUp().Fetch(fetching, s.Task.Take)
	if err != nil || s.settled() {
		return err
	}
	s.heard = true
	return s.poll()
}

func (s *Send) followUp() upstream.FollowUp {
	return upstream.FollowUp{Agent: s.Agent, Send: s.Admitted, TaskID: s.Task.ID, HistoryLength: HistoryLength}
}

// Take takes the result of GetTask or CancelTask.
func (t *Task) Take(response *view.Message) *protocol.Error {
	if response.Event().Kind != view.TaskEvent {
		response.Body().Fail("must be a task")
	}
	_, err := t.Apply(response.Event())
	return upstream.ResponseError(err)
}

func (s *Send) settled() bool { return s.Task.Settled() && !s.mayBeStale }

// withinWait returns the context for fetching the task.
func (s *Send) withinWait() (_ context.Context, stop func()) {
	return upstream.Within(s.Admitted.HTTP.Context(), max(time.Until(s.deadline), 0)+lastFetch)
}

// contextID returns the context to send the message in. That of a task has to be named, or Python
// agents make up a new one.
func (s *Send) contextID() (id string, _ *protocol.Error) {
	call := s.Admitted.Call
	id = s.ContextID
	if id != "" || call.TaskID == "" {
		return id, nil
	}
	fetching, stop := s.withinWait()
	defer stop()
	followUp := upstream.FollowUp{Agent: s.Agent, Send: s.Admitted, TaskID: call.TaskID}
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
func (s *Send) request() (*upstream.Request, *protocol.Error) {
	call := s.Admitted.Call
	contextID, err := s.contextID()
	if err != nil {
		return nil, err
	}
	return s.Admitted.Derive(protocol.Outgoing{Operation: call.Operation, Params: func(w *view.Writer) {
		w.Expect(s.Size + 256)
		w.UsersMessage(uuid.NewString(), contextID, call.TaskID, s.Parts)
		// A send that blocks would not name a new task before that has ended. One that returns
		// at once might show an existing task with the very question that the message answers.
		w.Object("configuration", func() {
			w.SendOptions(view.SendOptions{Blocks: call.Operation.Streams() || call.TaskID != "", HistoryLength: HistoryLength})
		})
	}})
}

// deliver sends the message, and reads the agent's response or its stream. Once the task has an id
// to fetch it by, it stops reading at the deadline.
func (s *Send) deliver() *protocol.Error {
	request, err := s.request()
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
			timer.Reset(max(time.Until(s.deadline), min(lastFetch, s.Wait)))
		}
		return nil
	}

	if s.OnWritten != nil {
		s.OnWritten()
	}
	var unusable *protocol.Error
	err = upstream.Ask(s.Agent, request, func(response *view.Message) *protocol.Error {
		unusable = s.takeEvent(response)
		if s.settled() {
			timer.Reset(streamGrace)
		} else if s.Task.ID != "" {
			timer.Reset(time.Until(s.deadline))
		}
		return unusable
	})
	switch {
	case unusable != nil, ctx.Err() != nil:
		return err
	case reading.Err() == nil && err == nil: // the agent has said all
		s.mayBeStale = false
		s.Task.End()
	case reading.Err() == nil && !s.settled():
		return err
	}
	if !s.Task.Replied {
		s.Task.ID = cmp.Or(s.Task.ID, call.TaskID)
	}
	if !s.Task.Replied && s.Task.ID == "" {
		return protocol.Unreadable(errors.New("the response names no task"))
	}
	return nil
}

// takeEvent takes the result of the send, or an event of its stream.
func (s *Send) takeEvent(response *view.Message) *protocol.Error {
	event, call := response.Event(), s.Admitted.Call
	if event.Kind == view.NoEvent || event.Kind == view.UnknownEvent && !call.Operation.Streams() {
		response.Body().Fail("must be a task, a message or an update")
	}
	fresh, err := s.Task.Apply(event)
	if failure := upstream.ResponseError(cmp.Or(response.Err(), err)); failure != nil || event.Kind == view.UnknownEvent {
		return failure
	}
	s.mayBeStale = event.Kind == view.ArtifactEvent && s.mayBeStale || event.Kind == view.TaskEvent && !s.heard && call.LeavesQuestionOpen(event)
	s.heard = true
	s.reportProgress(event.Kind, fresh)
	return nil
}

// poll fetches the task again and again, as the agent has not streamed it to its end.
func (s *Send) poll() *protocol.Error {
	fetching, stop := s.withinWait()
	defer stop()
	err := s.followUp().Poll(fetching, s.deadline, func(task *view.Message) (done bool, _ *protocol.Error) {
		if err := cmp.Or(s.Task.Take(task), upstream.ResponseError(task.Err())); err != nil {
			return true, err
		}
		s.mayBeStale, s.heard = !s.heard && view.Interrupted(s.Task.State), true
		s.reportProgress(view.TaskEvent, nil)
		return s.settled(), nil
	})
	switch {
	case err == nil || s.Admitted.HTTP.Context().Err() != nil:
		return err
	case s.heard && fetching.Err() != nil:
		return nil
	case fetching.Err() != nil:
		return protocol.Unreachable(errors.New("the agent has not answered within the wait"))
	}
	return err
}

// afterSending rewrites the error of a poll, which may be nil. Nobody may take that for a failure of the send, and repeat it.
func (s *Send) afterSending(err *protocol.Error) *protocol.Error {
	if err == nil || s.Admitted.HTTP.Context().Err() != nil {
		return err
	}
	lost := *err
	lost.Message = "the message has been sent, so do not send it again, but " + s.FetchAdvice + ". Fetching the task failed: " + err.Message
	return lost.Retry(0, "")
}

// reportProgress tells the client of an event that has not settled the task. fresh is the text that
// it has added to an artifact.
func (s *Send) reportProgress(kind view.EventKind, fresh []byte) {
	if s.OnProgress == nil || s.mayBeStale || s.settled() {
		return
	}
	text, state := wire.Clip(fresh, maxProgressText), view.StateName(s.Task.State)
	if kind != view.ArtifactEvent {
		text = cmp.Or(wire.Clip(s.Task.StatusText(), maxProgressText), "The task is "+state+".")
		if text == s.lastProgress && kind == view.TaskEvent { // a task that has not moved is no progress
			return
		}
		s.lastProgress = text
	}
	s.OnProgress(kind, text)
}
