package relay

import (
	"context"
	"slices"

	"github.com/caddya2a/caddy-a2a/internal/push"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file puts the client's webhooks back into a response. A config without a callback, such as one
// from before the relay, passes as it is.

type restorer struct {
	*Step
	ctx  context.Context
	call *protocol.Call
	// created is the hook of the config that the call sets, or nil.
	created *push.Hook
}

func (r *restorer) restore(response *view.Message) *protocol.Error {
	for _, config := range r.configsIn(response) {
		webhook := config.Webhook()
		secret := push.SecretIn(webhook.Get("url").TextUpTo(view.MaxURL))
		if secret == "" {
			continue
		} else if r.created != nil && r.created.Secret == secret {
			setWebhook(webhook, r.created.URL, r.created.Token, r.created.Credentials)
			continue
		}
		switch hook, err := r.Relay.Recognize(r.ctx, r.task(), secret, webhook.Get("id").TextUpTo(view.MaxID)); {
		case err != nil:
			return push.Failure(err)
		case hook != nil:
			setWebhook(webhook, hook.URL, hook.Token, hook.Credentials)
		case r.call.Operation == protocol.ListPushConfigs:
			config.Remove()
		default:
			return protocol.Errorf(protocol.TaskNotFound, "the task has no such push notification config")
		}
	}
	return nil
}

func (r *restorer) configsIn(response *view.Message) []view.Value {
	switch body := response.Body(); {
	case response.ErrorObject().Given() || !body.IsObject() && !body.IsList():
		return nil
	case r.call.Operation == protocol.ListPushConfigs:
		list, _ := response.ConfigPage()
		return slices.Collect(list.Elements())
	default:
		return []view.Value{body}
	}
}
