package caddymodule

import (
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/gateway"
)

// openStreamsOfAll holds the streams of every config, also of those that have been unloaded.
var openStreamsOfAll gateway.Watch

// successors returns the running config's gateways for this handler's agent. Only the watch
// calls it, and never twice at once.
func (h *Handler) successors() []*gateway.Gateway {
	running := runningApp()
	// Caddy unloads its config before it waits for the calls. That withdraws nothing, so the
	// gateways that were last in force stay so.
	if !caddy.Exiting() {
		h.lastSuccessors = h.successorsIn(running)
	}
	return h.lastSuccessors
}

// successorsIn returns another config's gateways for this handler's agent. One that has been
// renamed is known by its card.
func (h *Handler) successorsIn(running *app) []*gateway.Gateway {
	var byName, byCard []*gateway.Gateway
	for _, other := range running.handlers {
		if g := other.gateway; g.Name == h.gateway.Name {
			byName = append(byName, g)
		} else if g.Card.Location == h.gateway.Card.Location {
			byCard = append(byCard, g)
		}
	}
	if byName == nil {
		return byCard
	}
	return byName
}

// endStreams ends a caller's streams, at every agent unless the request names one.
func endStreams(w http.ResponseWriter, r *http.Request) error {
	if _, err := chooseAgents(http.MethodPost, r); err != nil {
		return err
	}
	identities, err := identitiesOf(r)
	if err != nil {
		return err
	}
	query := r.URL.Query()
	chosen := query.Get("agent")
	ended := openStreamsOfAll.End(func(agent string, caller *authn.Caller) bool {
		isAnother := slices.ContainsFunc(identities, func(identity authn.Identity) bool { return !caller.Is(identity) })
		return (chosen == "" || chosen == agent) && !isAnother && caller.Anonymous() == (len(identities) == 0)
	})
	caddy.Log().Named("admin.api.a2a").Info("streams ended", zap.String("event", "streams_ended"), zap.Strings("scheme", query["scheme"]), zap.Strings("caller", query["caller"]), zap.Int("streams", ended))
	return writeJSON(w, map[string]int{"ended_streams": ended})
}
