package relay

import (
	"cmp"
	"context"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/push"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file performs a call that sets a config, by itself or inside a send.

// setting receives the response to such a call.
type setting struct {
	upstream.Attempt
	step         *Step
	ctx          context.Context
	call         *protocol.Call
	registration *push.Registration
	// answered says that the agent has sent a result, and confirmed that the hook knows its task from that.
	answered, confirmed bool
}

func (s *Step) set(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	config, webhook := s.readWebhook(request)
	if refusal := upstream.RequestError(request.Message.Err()); refusal != nil {
		return refusal
	} else if !config.Given() {
		return s.Next.Do(request, to)
	}
	registration, refusal := s.register(request, webhook)
	if refusal != nil {
		return refusal
	}

	editor := &upstream.Editor{Request: func(*view.Message) *protocol.Error {
		setWebhook(config, registration.CallbackURL(), placeholder, placeholder)
		return nil
	}}
	r := &setting{step: s, ctx: context.WithoutCancel(request.HTTP.Context()), call: request.Call, registration: registration}
	if request.Call.Operation == protocol.CreatePushConfig {
		editor.Response = (&restorer{Step: s, ctx: r.ctx, call: request.Call, created: registration.Hook}).restore
	}
	editor.Next = r
	err := editor.Do(request, to)
	switch {
	case r.confirmed:
	case r.WasSent() && r.answered && registration.Hook.TaskID == "":
		r.warnOf(registration.ConfirmWithoutTask(r.ctx))
	case !r.WasSent() || !r.answered && r.DidNothing(err):
		r.warnOf(registration.Withdraw(r.ctx))
	}
	return err
}

// Do implements [upstream.Upstream].
func (r *setting) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	r.Receiver, request.ReadsResponse = to, true
	return r.step.Next.Do(r.Of(request), r)
}

func (r *setting) Receive(reply upstream.Reply) *protocol.Error {
	// The answer to a repeat comes without the agent having got this config.
	if reply.Message != nil && reply.Failure == nil && r.WasSent() {
		r.note(reply.Message)
	}
	return r.Attempt.Receive(reply)
}

// note settles the hook by one of the agent's results.
func (r *setting) note(result *view.Message) {
	r.answered = true
	taskID, configID := r.registration.Hook.TaskID, ""
	if body := result.Body(); r.call.Operation.Sends() {
		event := result.Event()
		if event.Kind == view.NoEvent || event.Kind == view.UnknownEvent {
			return
		}
		taskID = cmp.Or(event.TaskID(), taskID)
		if view.Settled(event.Status().State) {
			r.step.Relay.ExpectCallback()
		}
	} else if body.IsObject() {
		configID = body.Webhook().Get("id").TextUpTo(view.MaxID)
	}
	if taskID != "" && !r.confirmed {
		r.confirmed = true
		r.warnOf(r.registration.Confirm(r.ctx, taskID, configID))
	}
}

// warnOf does not fail the call, as the hook works all the same. Its first callback gives it its task.
func (r *setting) warnOf(err error) {
	if err != nil {
		r.step.Ledger.Log().Warn("the agent's answer to a push config was not stored", zap.String("event", "push_config_not_stored"), zap.Error(err))
	}
}
