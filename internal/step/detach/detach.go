// Package detach lets a send outlive its client until the agent has answered. The agent does the work
// either way. Without its answer, the caller could never reach the task, and a repeat of the send
// could only be told that the result is unknown.
package detach

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Step detaches sends from their clients. The steps after it have stored what they need of an answer
// by the time that it gets there.
type Step struct {
	Next upstream.Upstream
	// EverySend includes those that continue a task, whose id is known without an answer.
	EverySend bool
	// Wait is how long a send without a client waits. It counts towards max_calls meanwhile.
	Wait time.Duration
	Log  func() *zap.Logger
}

// Do implements [upstream.Upstream].
func (s *Step) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	if !request.Call.Operation.Sends() || request.Call.TaskID != "" && !s.EverySend {
		return s.Next.Do(request, to)
	}
	clientCtx := request.HTTP.Context()
	ctx, cancel := context.WithCancel(context.WithoutCancel(clientCtx))
	defer cancel()
	d := &send{Receiver: to, step: s, call: request.Call, clientCtx: clientCtx, cancel: cancel}
	defer d.stopWaiting()
	defer context.AfterFunc(clientCtx, d.clientLeft)()

	// The agent would stop at the client's deadline. The client keeps to that by itself.
	delete(request.HTTP.Header, "Grpc-Timeout")
	detached := *request
	detached.HTTP, detached.ReadsResponse = request.HTTP.WithContext(ctx), true
	detached.OnSend = func() error {
		if err := d.onSend(); err != nil || request.OnSend == nil {
			return err
		}
		return request.OnSend()
	}
	return s.Next.Do(&detached, d)
}

// send is one that may lose its client.
type send struct {
	upstream.Receiver
	step      *Step
	call      *protocol.Call
	clientCtx context.Context
	// cancel ends the request to the agent.
	cancel context.CancelFunc
	// passes says that the answer has arrived, so that all else just passes.
	passes bool

	mu       sync.Mutex
	sent     bool
	answered bool
	limit    *time.Timer // runs once the client has left
}

func (d *send) Receive(reply upstream.Reply) *protocol.Error {
	switch {
	case d.passes:
	case !d.isAnswer(reply): // so a lost client is no reason to stop waiting
		if err := d.Receiver.Receive(reply); d.clientCtx.Err() == nil && reply.Message != nil {
			return err
		}
		return nil
	case d.stopWaiting():
		return protocol.Unreachable(context.Canceled) // nobody is left to get the response
	default:
		d.passes = true
	}
	return d.Receiver.Receive(reply)
}

func (d *send) isAnswer(reply upstream.Reply) bool {
	if reply.Message == nil || reply.Failure != nil {
		return reply.Failure != nil
	}
	event := reply.Message.Event()
	return !d.call.LeavesQuestionOpen(event) && (event.Kind != view.UnknownEvent || !event.Get("taskId").Blank())
}

// onSend keeps back a message whose client has left.
func (d *send) onSend() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.clientCtx.Err()
	d.sent = err == nil
	return err
}

func (d *send) clientLeft() {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case !d.sent || d.answered:
		d.cancel()
	case errors.Is(context.Cause(d.clientCtx), upstream.ErrEnded):
		d.giveUp("its stream was ended by the gateway")
	default:
		d.limit = time.AfterFunc(d.step.Wait, func() { d.giveUp("the agent did not name it within wait_for_ids") })
	}
}

func (d *send) giveUp(why string) {
	d.step.Log().Warn("a client left a send, and any task that it made has no owner", zap.String("event", "send_abandoned"), zap.String("cause", why))
	d.cancel()
}

// stopWaiting says that there is nothing more to wait for. From then on the request to the
// agent lasts only as long as its client.
func (d *send) stopWaiting() (clientHasLeft bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.answered = true
	if d.limit != nil {
		d.limit.Stop()
	}
	clientHasLeft = d.clientCtx.Err() != nil
	if clientHasLeft {
		d.cancel()
	}
	return clientHasLeft
}
