package harness

import (
	"context"
	"encoding/json"
	"errors"
	"testing"

	p "github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// JSClients is the address of tests/js/clients.mjs.
type JSClients string

func StartJSClients(t *testing.T) JSClients {
	address := testkit.FreeAddress(t)
	node(t, address, "clients.mjs", Port(address))
	return JSClients(address)
}

func (js JSClients) Run(t *testing.T, path string, request Fields) ([]json.RawMessage, error) {
	var reply struct {
		Results []json.RawMessage
		Error   string
	}
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	Do(HTTPClient, NewRequest(ctx, "POST", "http://"+string(js)+path, ToJSON(request))).Decode(t, &reply)
	if reply.Error != "" {
		return nil, errors.New(reply.Error)
	}
	return reply.Results, nil
}

func (js JSClients) exchange(url string) func(Client, p.Operation, any, int) ([]any, error) {
	return func(c Client, op p.Operation, request any, limit int) (decoded []any, err error) {
		decode := decode1
		if c.Version == p.V03 {
			request, decode = to03(request), decode03
		}
		results, err := js.Run(c.T, "/call", Fields{"old": c.Version == p.V03, "url": url, "binding": c.Binding, "headers": c.Headers, "operation": op, "params": request, "limit": limit})
		for _, result := range results {
			decoded = append(decoded, decode(c.T, op, result))
		}
		return decoded, err
	}
}
