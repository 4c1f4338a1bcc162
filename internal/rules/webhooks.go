package rules

import (
	"context"

	"github.com/caddya2a/caddy-a2a/internal/rules/webhook"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// allowedWebhooks refuses a URL that the agent may not be told to call (§13.2).
type allowedWebhooks struct{ guard *webhook.Guard }

func (w allowedWebhooks) Check(ctx context.Context, r *Request) *protocol.Error {
	if w.guard == nil {
		return nil
	}
	return w.guard.Check(ctx, r.Call.Webhooks)
}
