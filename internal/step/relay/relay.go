// Package relay keeps a client's webhook from the agent. In each push config that a client sets, it
// replaces the URL with a callback at the gateway, and the token and the credentials with a placeholder.
// In each config that the agent returns, it puts them back. Package push does the rest.
package relay

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/push"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Step serves one client call that has to do with push configs.
type Step struct {
	Next  upstream.Upstream
	Relay *push.Relay
	// Ledger is the caller's, in the relay's book.
	Ledger *ledger.Ledger
	// Client is the client's own call, of which the agent may get a translation.
	Client *protocol.Call
	// Hook says who calls.
	Hook push.Hook
}

// Do implements [upstream.Upstream].
func (s *Step) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	switch call := request.Call; {
	case call.Operation == protocol.CreatePushConfig, call.Operation.Sends():
		return s.set(request, to)
	case call.Operation == protocol.GetPushConfig, call.Operation == protocol.ListPushConfigs:
		r := &restorer{Step: s, ctx: request.HTTP.Context(), call: call}
		return (&upstream.Editor{Next: s.Next, Response: r.restore}).Do(request, to)
	case call.Operation == protocol.DeletePushConfig:
		return s.delete(request, to)
	}
	return s.Next.Do(request, to)
}

// delete ends the deliveries for a task's owner even if the agent has lost the task, or cannot delete a
// config. For any other caller, the agent decides.
func (s *Step) delete(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	ctx, configID := context.WithoutCancel(request.HTTP.Context()), request.Call.ConfigID
	if s.Hook.OwnsTask {
		if err := s.Relay.Delete(ctx, s.task(), configID); err != nil {
			return notSent(err)
		}
		return s.Next.Do(request, to)
	}
	attempt := &upstream.Attempt{Receiver: to}
	request.ReadsResponse = true
	if err := s.Next.Do(attempt.Of(request), attempt); err != nil || !attempt.Succeeded() {
		return err
	}
	if err := s.Relay.Delete(ctx, s.task(), configID); err != nil {
		s.Ledger.Log().Warn("the notifications that wait for a deleted config will still be delivered", zap.String("event", "notifications_not_dropped"), zap.Error(err))
	}
	return nil
}

func (s *Step) task() push.Task {
	return push.Task{Tenant: s.Client.Endpoint.Tenant, ID: s.Client.TaskID}
}

func notSent(err error) *protocol.Error {
	refusal := push.Failure(err)
	refusal.DidNotRun = true
	return refusal
}

// askTime limits a request that the step makes before the client's.
const askTime = 5 * time.Second

// register stores the hook for a client's webhook.
func (s *Step) register(request *upstream.Request, webhook push.Webhook) (*push.Registration, *protocol.Error) {
	ctx, hook := context.WithoutCancel(request.HTTP.Context()), s.Hook
	hook.Webhook, hook.Tenant, hook.TaskID, hook.Extensions = webhook, s.Client.Endpoint.Tenant, s.Client.TaskID, s.Client.Extensions
	inSend := s.Client.Operation.Sends()
	registration, err := s.Relay.Register(ctx, s.Ledger, hook, inSend)
	if errors.Is(err, push.ErrTooManyConfigs) {
		if s.Relay.Prune(ctx, s.task(), func() ([]string, error) { return s.listSecrets(request) }) == nil {
			registration, err = s.Relay.Register(ctx, s.Ledger, hook, inSend)
		}
	}
	if errors.Is(err, push.ErrTooManyConfigs) {
		return nil, protocol.Errorf(protocol.InvalidParams, "a task may have %d push notification configs; delete one, or set it again under its id", push.MaxConfigs)
	} else if err != nil {
		return nil, notSent(err)
	}
	if registration.NeedsTask() {
		s.keepTask(request, registration)
	}
	return registration, nil
}

// keepTask fetches the task that later updates build on. Only the client's own call is sure to be let in by the agent.
func (s *Step) keepTask(request *upstream.Request, registration *push.Registration) {
	ctx, stop := upstream.Within(request.HTTP.Context(), askTime)
	defer stop()
	followUp := upstream.FollowUp{Agent: s.Next, Send: request, TaskID: s.Client.TaskID, HistoryLength: -1}
	err := followUp.Fetch(ctx, func(task *view.Message) *protocol.Error {
		return push.Failure(registration.KeepTask(ctx, task, request.Memory))
	})
	if err != nil && !err.FromAgent { // The agent is going to refuse the config too.
		s.Ledger.Log().Warn("notifications will lack what a task holds so far", zap.String("event", "notifications_lack_task"), zap.String("task_id", s.Client.TaskID), zap.Error(err.ForLog()))
	}
}

// listSecrets returns those of the callbacks that the agent has for the task.
func (s *Step) listSecrets(request *upstream.Request) (secrets []string, _ error) {
	list, refusal := request.Derive(protocol.Outgoing{Operation: protocol.ListPushConfigs, Params: func(w *view.Writer) { w.Int("pageSize", view.MaxPageSize) }})
	if refusal != nil {
		return nil, refusal
	}
	ctx, stop := upstream.Within(request.HTTP.Context(), askTime)
	defer stop()
	list.HTTP, list.IsFollowUp = list.HTTP.WithContext(ctx), true
	refusal = upstream.Ask(s.Next, list, func(response *view.Message) *protocol.Error {
		configs, nextToken := response.ConfigPage()
		for config := range configs.Elements() {
			secrets = append(secrets, push.SecretIn(config.Webhook().Get("url").TextUpTo(view.MaxURL)))
		}
		if nextToken != "" {
			return protocol.Unreadable(errors.New("the configs do not fit one page"))
		}
		return nil
	})
	if refusal != nil {
		return nil, cmp.Or[error](refusal.Cause, refusal)
	}
	return secrets, nil
}
