package upstream

import (
	"context"
	"errors"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file fetches tasks.

// DeriveGetTask is [Request.Derive] for a GetTask. A negative historyLength stands for no limit.
// The task may come with more history than was asked for.
func (r *Request) DeriveGetTask(id string, historyLength int) (*Request, *protocol.Error) {
	if historyLength == 0 && r.Call.AgentEndpoint().Version.Traits().ZeroHistoryMeansAll {
		historyLength = 1
	}
	return r.Derive(protocol.Outgoing{Operation: protocol.GetTask, TaskID: id, Params: func(w *view.Writer) {
		if historyLength >= 0 {
			w.Int("historyLength", historyLength)
		}
	}})
}

// FollowUp fetches the task of a send.
type FollowUp struct {
	Agent         Upstream
	Send          *Request
	TaskID        string
	HistoryLength int
	// Route leads to the task's replica. It is nil if a later step sees to that.
	Route *replica.Route
}

// Fetch gets the task once.
func (f FollowUp) Fetch(ctx context.Context, onTask func(*view.Message) *protocol.Error) *protocol.Error {
	request, err := f.Send.DeriveGetTask(f.TaskID, f.HistoryLength)
	if err != nil {
		return err
	}
	request.HTTP, request.IsFollowUp, request.Route = request.HTTP.WithContext(ctx), true, f.Route
	return Ask(f.Agent, request, func(task *view.Message) *protocol.Error {
		if task.Event().Kind != view.TaskEvent {
			return protocol.Unreadable(errors.New("the result of GetTask is no task"))
		}
		return onTask(task)
	})
}

const (
	// The pause before each fetch of a poll grows from firstPause to longestPause.
	firstPause   = 25 * time.Millisecond
	longestPause = 2 * time.Second
	// maxFailures is how many fetches in a row have to fail before the poll does. That takes
	// from 3 to 20 seconds.
	maxFailures = 10
)

// Poll gets the task again and again until onTask is done with it. The fetch at the deadline is the last.
func (f FollowUp) Poll(ctx context.Context, deadline time.Time, onTask func(*view.Message) (done bool, _ *protocol.Error)) *protocol.Error {
	failures := 0
	for pause := firstPause; ; pause = min(pause*3/2, longestPause) {
		select {
		case <-ctx.Done():
			return protocol.Unreachable(ctx.Err())
		case <-time.After(min(pause, time.Until(deadline))):
		}
		done := false
		err := f.Fetch(ctx, func(task *view.Message) (err *protocol.Error) {
			done, err = onTask(task)
			return err
		})
		failures++
		switch {
		case done || err != nil && (failures == maxFailures || ctx.Err() != nil || err.CausedBy(buffer.ErrTooLarge) || err.CausedBy(ErrWithheld)):
			return err
		case err == nil && !time.Now().Before(deadline):
			return nil
		case err == nil:
			failures = 0
		}
	}
}
