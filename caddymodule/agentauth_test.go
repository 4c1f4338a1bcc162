package caddymodule

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddya2a/caddy-a2a/agentauth"
	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// vault is a kind of agent_auth as another project would write it.
type vault struct {
	Path string `json:"path"`
}

func init() { caddy.RegisterModule(vault{}) }

func (vault) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: agentauth.Namespace + ".vault", New: func() caddy.Module { return new(vault) }}
}

func (v *vault) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	if !d.AllArgs(&v.Path) {
		return d.ArgErr()
	}
	return nil
}

func (v *vault) Fetch(context.Context) (*agentauth.Credential, error) {
	return nil, errors.New(v.Path + " is sealed")
}

func TestAnotherProjectsKindIsLoaded(t *testing.T) {
	adapted, err := adapt("a2a {\nagent_auth vault secret/agent\n}")
	testkit.Must(t, err)
	h := &Handler{poolRefs: newPoolRefs()}
	defer h.poolRefs.done()
	testkit.Must(t, json.Unmarshal([]byte(adapted), h))
	ctx, cancel := caddy.NewContext(caddy.Context{Context: t.Context()})
	defer cancel()

	s := new(settings)
	keeper := h.agentAuth(s, ctx, gateway.Config{})
	testkit.Must(t, s.err)
	if _, err := keeper.Source.Fetch(ctx); err == nil || err.Error() != "secret/agent is sealed" {
		t.Errorf("got %v", err)
	}
}

// Caddy reads "Transport" as "transport". A second member would drop the operator's TLS settings.
func TestAProxysTransportIsNeverDropped(t *testing.T) {
	for _, name := range []string{"transport", "Transport"} {
		handlers := []json.RawMessage{json.RawMessage(`{"handler":"reverse_proxy","` + name + `":{"protocol":"http","tls":{}}}`)}
		walk := &routeWalk{visit: func(proxy jsonObject, _ bool) { adopt(proxy, "agent") }}
		walk.handlers(handlers, false)
		if got := string(handlers[0]); !strings.Contains(got, `"protocol":"a2a"`) || strings.Count(got, "protocol") != 1 || !strings.Contains(got, "tls") {
			t.Errorf("%s: got %s", name, got)
		}
	}
}
