package mcp

import (
	"context"
	"errors"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file sends a message, and follows its task until that needs nobody to wait for it.

const (
	// streamGrace is how long a stream that has said all may take to close. Cutting it off
	// would cost the connection to the agent.
	streamGrace = 250 * time.Millisecond
	// The pause before each look at a task grows from firstPause to longestPause.
	firstPause   = 25 * time.Millisecond
	longestPause = 2 * time.Second
	// lastLook is how long after the end of the wait the agent may take to answer such a look.
	lastLook = 2 * time.Second
	// maxFailedLooks is how many looks in a row have to fail before the call does.
	maxFailedLooks = 3

	maxProgressText = 1000
)

// send is a send_message call.
type send struct {
	*toolCall
	deadline time.Time
	// continues says that the message is for a task that exists.
	continues bool
	// heard says that the agent has answered.
	heard bool
	// mayBeStale says that the task, which waits for input, may be as it was before the message.
	mayBeStale bool
	// told is the last progress that a status has given.
	told string
}

func (c *toolCall) sendMessage(a arguments) *sdk.CallToolResult {
	taskID := a.shortText("task_id").text()
	s := &send{toolCall: c, continues: taskID != "", deadline: time.Now().Add(c.config.Wait)}
	op := protocol.SendMessage
	if c.Gateway.MayStream() {
		op = protocol.SendStreamingMessage
	}
	// A send that blocks would not name a new task before that has ended. One that returns
	// at once might show an existing task with the very question that the message answers.
	r := c.newRequest(op)
	r.message(a, !op.Streams() && !s.continues)
	ctx, err := c.admit(r, a)
	if err == nil {
		err = s.deliver(ctx, taskID, op.Streams())
	}
	if err == nil {
		err = s.poll(ctx)
	}
	if s.mayBeStale {
		s.task.setStatus(a2apb.TaskState_TASK_STATE_WORKING, parts{})
	}
	return c.taskResult(err)
}

func (s *send) settled() bool { return s.task.settled() && !s.mayBeStale }

// deliver reads the agent's answer, or its stream. Once the task has an id to fetch it by,
// it stops doing so at the deadline.
func (s *send) deliver(ctx context.Context, taskID string, streams bool) *protocol.Error {
	reading, stop := context.WithCancel(ctx)
	defer stop()
	timer := time.AfterFunc(time.Until(s.deadline), stop)
	defer timer.Stop()
	timer.Stop()
	// The id of a task that goes on is known from the start. Even so, the wait must not end
	// before the agent has the message, or that would be lost without an error.
	onSend := func() {
		if s.continues {
			timer.Reset(max(time.Until(s.deadline), min(lastLook, s.config.Wait)))
		}
	}

	var unusable *protocol.Error
	err := s.Gateway.Do(reading, onSend, func(event []byte) *protocol.Error {
		kind, fresh, err := s.task.apply(event)
		if unusable = err; err != nil {
			return err
		}
		s.mayBeStale = kind == wire.ArtifactEvent && s.mayBeStale || kind == wire.TaskEvent && streams && s.continues && !s.heard && wire.Interrupted(s.task.state)
		s.heard = true
		if s.settled() {
			timer.Reset(streamGrace)
			return nil
		}
		if s.task.id != "" {
			timer.Reset(time.Until(s.deadline))
		}
		s.reportProgress(kind, fresh)
		return nil
	})
	switch {
	case unusable != nil, ctx.Err() != nil:
		return err
	case reading.Err() == nil && err == nil: // the agent has said all
		s.mayBeStale = false
	case reading.Err() == nil && !s.settled():
		return err
	}
	if s.task.id == "" && !s.task.replied {
		s.task.id = taskID
	}
	return nil
}

// poll looks at the task again and again, if the agent has not streamed it to its end.
func (s *send) poll(ctx context.Context) *protocol.Error {
	looking, stop := context.WithCancel(ctx)
	defer stop()
	defer time.AfterFunc(max(time.Until(s.deadline), 0)+lastLook, stop).Stop()

	failures := 0
	for pause := firstPause; !s.settled() && (!s.heard || time.Now().Before(s.deadline)); pause = min(pause*3/2, longestPause) {
		select {
		case <-ctx.Done():
			return protocol.Unreachable(ctx.Err())
		case <-time.After(min(pause, time.Until(s.deadline))):
		}
		r := s.newGetTask(quoted(s.task.id))
		err := r.end()
		if err == nil {
			err = s.Gateway.FollowUp(looking, &r.body, s.task.replace)
		}
		r.body.Release()
		switch {
		case err == nil:
		case ctx.Err() != nil:
			return err
		case looking.Err() != nil && s.heard:
			return nil
		case looking.Err() != nil:
			return lostTrack(protocol.Unreachable(errors.New("the agent has not answered within the wait")))
		default:
			if failures++; failures == maxFailedLooks || s.task.err != nil {
				return lostTrack(err)
			}
			continue
		}
		failures = 0
		s.mayBeStale, s.heard = !s.heard && wire.Interrupted(s.task.state), true
		if !s.settled() {
			s.reportProgress(wire.TaskEvent, nil)
		}
	}
	return nil
}

// lostTrack rewrites the failure to fetch a task, so that nobody takes it for a failure of the
// send and repeats that.
func lostTrack(err *protocol.Error) *protocol.Error {
	failure := *err
	failure.Message = "the message has been sent, so do not send it again, but call get_task later. Fetching the task failed: " + err.Message
	failure.RetryAfter = 0
	return &failure
}

// reportProgress tells the client of an event. fresh is the text that it has added to an artifact.
func (s *send) reportProgress(kind wire.EventKind, fresh []byte) {
	if s.notify == nil || s.mayBeStale {
		return
	}
	text := wire.Clip(fresh, maxProgressText)
	if kind != wire.ArtifactEvent {
		// A look at a task that has not moved is no progress.
		if text = s.task.statusLine(maxProgressText); text == s.told && kind == wire.TaskEvent {
			return
		}
		s.told = text
	}
	s.notify(&sdk.ProgressNotificationParams{
		Message: text,
		Meta:    sdk.Meta{"task_id": s.task.id, "context_id": s.task.contextID, "state": stateName(s.task.state)},
	})
}
