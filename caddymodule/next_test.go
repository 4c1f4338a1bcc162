package caddymodule

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// A dial may still read the variables of one call to the agent while the next call runs.
func TestNoCallWritesToTheVariablesOfAnEarlierOne(t *testing.T) {
	var calls []context.Context
	repl := callThrice(t, func(ctx context.Context, repl *caddy.Replacer) {
		calls = append(calls, ctx)
		caddyhttp.SetVar(ctx, "call", len(calls))
		if got, _ := repl.Get("http.vars.call"); got != len(calls) {
			t.Errorf("in call %d, the placeholder gives %v", len(calls), got)
		}
	})

	for i, ctx := range calls {
		call, earlier := caddyhttp.GetVar(ctx, "call"), caddyhttp.GetVar(ctx, "earlier")
		if call != i+1 || earlier != "kept" {
			t.Errorf("call %d is left with call=%v and earlier=%v", i+1, call, earlier)
		}
	}
	// The access log and earlier handlers read these.
	if got, _ := repl.Get("http.vars.call"); got != 3 {
		t.Errorf("the request is left with call=%v, want that of the last call", got)
	}
}

// Caddy makes the UUID when it is first asked for, and keeps it in the client's request.
func TestAllCallsToTheAgentShareTheUUIDOfTheRequest(t *testing.T) {
	var seen []string
	noteUUID := func(repl *caddy.Replacer) { seen = append(seen, repl.ReplaceAll("{http.request.uuid}", "")) }
	noteUUID(callThrice(t, func(_ context.Context, repl *caddy.Replacer) { noteUUID(repl) }))

	if distinct := slices.Compact(seen); len(distinct) != 1 || distinct[0] == "" {
		t.Errorf("the calls and the log have the UUIDs %q, want one", distinct)
	}
}

// callThrice has one request, whose variable "earlier" is set, reach the later handler three times.
func callThrice(t *testing.T, handler func(context.Context, *caddy.Replacer)) *caddy.Replacer {
	t.Helper()
	repl := caddy.NewReplacer()
	r := caddyhttp.PrepareRequest(httptest.NewRequestWithContext(t.Context(), "POST", "/", nil), repl, nil, nil)
	caddyhttp.SetVar(r.Context(), "earlier", "kept")

	later := &laterHandlers{observation: &observation{handler: &Handler{gateway: new(gateway.Gateway)}}}
	later.next = caddyhttp.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) error {
		handler(r.Context(), repl)
		return nil
	})
	mapFirst(repl, later.placeholder)
	for range 3 {
		testkit.Must(t, later.serve(httptest.NewRecorder(), r))
	}
	return repl
}
