package caddymodule

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/testkit"
)

// A dial may still read the variables of one call to the agent while the next call runs.
func TestNoCallWritesToTheVariablesOfAnEarlierOne(t *testing.T) {
	repl := caddy.NewReplacer()
	r := caddyhttp.PrepareRequest(httptest.NewRequestWithContext(t.Context(), "POST", "/", nil), repl, nil, nil)
	caddyhttp.SetVar(r.Context(), "earlier", "kept")

	var calls []context.Context
	later := &laterHandlers{observation: &observation{handler: &Handler{gateway: new(gateway.Gateway)}}}
	later.next = caddyhttp.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) error {
		calls = append(calls, r.Context())
		caddyhttp.SetVar(r.Context(), "call", len(calls))
		if got, _ := repl.Get("http.vars.call"); got != len(calls) {
			t.Errorf("in call %d, the placeholder gives %v", len(calls), got)
		}
		return nil
	})
	mapFirst(repl, later.placeholder)
	for range 3 {
		testkit.Must(t, later.serve(httptest.NewRecorder(), r))
	}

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
