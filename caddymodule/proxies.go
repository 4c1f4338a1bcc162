package caddymodule

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/internal/card/snapshot"
)

// This file decides which proxies after a handler lead to the agent, and so add the gateway's
// credential and the identity token. Where the config leaves a doubt, it does not load.

// proxy is what the config says of one reverse_proxy.
type proxy struct {
	// upstreams are the addresses as they are written, and listeners those that are a host and a port.
	upstreams, listeners []string
	// destination is equal for two proxies only if they lead to the same service.
	destination string
	// varies says that the destination has a placeholder which a handler can set. Equal
	// destinations then say nothing.
	varies bool
	// marked says that the operator has written `transport a2a`.
	marked bool
	// canAddSecrets is false for another transport than http.
	canAddSecrets bool
	// isForwardAuth says that the proxy is what the directive forward_auth expands to.
	isForwardAuth   bool
	handlesResponse bool
	// passesOn says that a call may go on to further handlers once the proxy has its response.
	passesOn bool
	onlyGRPC bool
	// onlyHTTP1 says that the proxy is sure not to speak HTTP/2, which gRPC needs.
	onlyHTTP1 bool
}

func readProxy(handler jsonObject, onlyGRPC bool) proxy {
	p := proxy{onlyGRPC: onlyGRPC, handlesResponse: handlesResponse(handler), passesOn: passesOn(handler)}
	for _, u := range member[[]jsonObject](handler, "upstreams") {
		address := member[string](u, "dial")
		p.upstreams = append(p.upstreams, address)
		dial, err := caddy.ParseNetworkAddress(caddy.NewReplacer().ReplaceKnown(address, ""))
		if err == nil && !dial.IsUnixNetwork() {
			address = listener(dial.JoinHostPort(0))
			p.listeners = append(p.listeners, address)
		}
	}

	settings := member[jsonObject](handler, "transport")
	protocol := cmp.Or(member[string](settings, "protocol"), "http")
	p.marked = protocol == transportName && member[[]string](settings, "adopted_for") == nil
	p.canAddSecrets = protocol == transportName || protocol == "http"
	versions := member[[]string](settings, "versions")
	p.onlyHTTP1 = p.canAddSecrets && member[jsonObject](settings, "tls") == nil && !slices.ContainsFunc(versions, func(v string) bool { return v != "1.1" })

	rewrite := member[jsonObject](handler, "rewrite")
	headers := member[http.Header](member[jsonObject](member[jsonObject](handler, "headers"), "request"), "set")
	p.isForwardAuth = p.handlesResponse && member[string](rewrite, "method") == http.MethodGet &&
		headers.Get("X-Forwarded-Method") != "" && headers.Get("X-Forwarded-Uri") != ""

	// One address may serve several names, and a service that is asked about calls may be
	// at a path beside the agent's.
	addresses, path := p.listeners, ""
	if len(addresses) < len(p.upstreams) {
		addresses = p.upstreams
	}
	if p.handlesResponse {
		path = member[string](rewrite, "uri")
	}
	p.destination = fmt.Sprintf("%q %s %q %q", slices.Sorted(slices.Values(addresses)), member[json.RawMessage](handler, "dynamic_upstreams"), headers.Get("Host"), path)
	p.varies = slices.ContainsFunc(anyPlaceholder.FindAllString(p.destination, -1), func(found string) bool { return !steadyPlaceholder.MatchString(found) })
	return p
}

var (
	anyPlaceholder = regexp.MustCompile(`\{[^{}"]+\}`)
	// steadyPlaceholder matches those that give two proxies with one upstream the same value for a call.
	steadyPlaceholder = regexp.MustCompile(`^\{(env\.|file\.|system\.|http\.reverse_proxy\.upstream\.|http\.request\.(host|tls\.|uri|orig_uri))`)
)

// listener gives one spelling to the names that reach the same port of this machine.
func listener(hostPort string) string {
	host, port, _ := net.SplitHostPort(strings.ToLower(hostPort))
	if slices.Contains([]string{"", "127.0.0.1", "::1", "0.0.0.0"}, host) {
		host = "localhost"
	}
	return net.JoinHostPort(host, port)
}

func (p proxy) String() string {
	return "`" + strings.Join(append([]string{"reverse_proxy"}, p.upstreams...), " ") + "`"
}

type proxies []proxy

func (all proxies) String() string {
	var names []string
	for _, p := range all {
		names = append(names, p.String())
	}
	return strings.Join(names, ", ")
}

func (all proxies) where(holds func(proxy) bool) proxies {
	return slices.DeleteFunc(slices.Clone(all), func(p proxy) bool { return !holds(p) })
}

// hasUpstreamAt reports whether a URL is on the host and port of an upstream.
func (all proxies) hasUpstreamAt(u *url.URL) bool {
	return slices.ContainsFunc(all, func(p proxy) bool { return slices.Contains(p.listeners, listener(fetch.HostPort(u))) })
}

func (all proxies) haveOneDestination() bool {
	return len(all) < 2 || !slices.ContainsFunc(all, func(p proxy) bool { return !p.hasDestinationOf(all[0]) })
}

func (p proxy) hasDestinationOf(other proxy) bool {
	return !p.varies && p.destination == other.destination
}

// leadToOneService reports whether the proxies leave no doubt that each leads to the agent.
// The agent may take gRPC at another address. A proxy that can pass a call on may be there to
// ask another service about it, so beside such a proxy all must have the same destination.
func (all proxies) leadToOneService() bool {
	if slices.ContainsFunc(all, func(p proxy) bool { return p.handlesResponse }) {
		return all.haveOneDestination()
	}
	return all.where(func(p proxy) bool { return p.onlyGRPC }).haveOneDestination() && all.where(func(p proxy) bool { return !p.onlyGRPC }).haveOneDestination()
}

// leadsToAgent reports whether one of all the proxies after a handler is the agent's. If any
// is marked, just those with the destination of a marked one are.
func (all proxies) leadsToAgent(p proxy) bool {
	marked := all.where(func(other proxy) bool { return other.marked })
	besideMarked := slices.ContainsFunc(marked, p.hasDestinationOf)
	return p.marked || p.canAddSecrets && !p.isForwardAuth && (len(marked) == 0 || besideMarked)
}

// laterProxies returns those that a call can reach after the handler.
func (h *Handler) laterProxies() (all proxies) {
	h.walkProxies(func(handler jsonObject, onlyGRPC bool) { all = append(all, readProxy(handler, onlyGRPC)) })
	return all
}

// describeProxies tells the gateway where its proxies lead, and whether they can carry gRPC.
func (h *Handler) describeProxies(c *snapshot.Config) {
	all := h.laterProxies()
	for _, p := range all.where(func(p proxy) bool { return !p.passesOn }) {
		c.Upstreams = append(c.Upstreams, p.listeners...)
	}
	all = all.where(func(p proxy) bool { return !p.isForwardAuth })
	c.ProxiesLackHTTP2 = h.takesWholeSite() && len(all) > 0 && !slices.ContainsFunc(all, func(p proxy) bool { return !p.onlyHTTP1 })
}

// namedRouteHint is for a config whose proxy is out of sight: a named route does not know what follows it.
const namedRouteHint = "; if `a2a` is in a named route, make that a snippet"

var errNoProxy = errors.New("`agent_auth` and `identity_token` need a `reverse_proxy` with the http transport after `a2a`" + namedRouteHint)

func errWhichProxy(candidates proxies) error {
	return fmt.Errorf("`agent_auth` and `identity_token` must go only to the agent, and the config does not say which of these proxies lead there: %s. "+
		"Write the line `transport a2a` in the block of each that does, in place of any `transport http`", candidates)
}

// adoptProxies gives the a2a transport to the proxies that lead to the agent, and returns those.
// agentURLs are addresses at which the agent is likely to be.
func (h *Handler) adoptProxies(agent string, agentURLs []*url.URL) (proxies, error) {
	all := h.laterProxies()
	candidates := all.where(func(p proxy) bool { return p.marked || !p.isForwardAuth })
	agents, others := all.where(all.leadsToAgent), candidates.where(func(p proxy) bool { return !all.leadsToAgent(p) })
	someMarked := slices.ContainsFunc(all, func(p proxy) bool { return p.marked })
	markIsMissing := h.Card.AgentAuth == nil && slices.ContainsFunc(agentURLs, func(u *url.URL) bool { return others.hasUpstreamAt(u) && !agents.hasUpstreamAt(u) })
	// Proxies that all pass calls on may only be there to ask another service about them.
	mayOnlyAsk := !slices.ContainsFunc(agents, func(p proxy) bool { return !p.passesOn }) && !slices.ContainsFunc(agentURLs, agents.hasUpstreamAt)
	switch {
	case len(agents) == 0:
		return nil, errNoProxy
	case !someMarked && !candidates.leadToOneService():
		return nil, errWhichProxy(candidates)
	case !someMarked && mayOnlyAsk:
		return nil, fmt.Errorf("%w%s", errWhichProxy(agents), namedRouteHint)
	case markIsMissing:
		return nil, fmt.Errorf("%w; if the host of the card is not the agent, write `agent_auth off` in the block of `card`", errWhichProxy(others))
	case len(others) > 0:
		h.logger.Info("proxies without `transport a2a` get neither the credential of `agent_auth` nor an identity token", zap.String("event", "proxies_without_secrets"), zap.Stringer("proxies", others))
	}
	h.walkProxies(func(handler jsonObject, onlyGRPC bool) {
		if p := readProxy(handler, onlyGRPC); !p.marked && all.leadsToAgent(p) {
			adopt(handler, agent)
		}
	})
	return agents, nil
}

// adopt gives a proxy the a2a transport for one agent's calls, and keeps its other settings.
func adopt(handler jsonObject, agent string) {
	settings := jsonObject{}
	given := member[json.RawMessage](handler, "transport")
	if given != nil && string(given) != "null" && json.Unmarshal(given, &settings) != nil {
		return // Caddy reports it
	}
	settings.set("protocol", transportName)
	settings.set("adopted_for", append(member[[]string](settings, "adopted_for"), agent))
	handler.set("transport", settings)
}
