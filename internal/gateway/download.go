package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/netip"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/card/snapshot"
	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/step/files"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file serves the links to the agent's files. A download is an exchange of the caller whose link it has.

func (g *Gateway) linker(s *snapshot.Snapshot, caller *authn.Caller, tenant string, owners func() ([]store.Key, error)) *files.Linker {
	return &files.Linker{Links: g.links, IsAgents: s.IsAgents, Caller: caller, Owners: owners, KeepsToken: g.rules.NeedsToken, Tenant: tenant}
}

func (x *exchange) linker() *files.Linker {
	owned := x.stored
	if owned == nil || len(x.gateway.responseGuards) > 0 { // whose timer may need links while a later step has the ledger
		owned = x.ledgerIn(x.gateway.owners)
	}
	owners := func() ([]store.Key, error) { return owned.Owners(context.WithoutCancel(x.clientCtx)) }
	return x.gateway.linker(x.snapshot, &x.record.Caller, x.record.Call.Endpoint.Tenant, owners)
}

func (x *exchange) serveDownload(r *http.Request, client netip.Addr) *protocol.Error {
	record, link := x.record, x.gateway.links.Open(r.URL)
	if link == nil || r.Method != http.MethodGet && r.Method != http.MethodHead {
		return &protocol.Error{Reason: protocol.Unauthorized, HTTPStatus: http.StatusNotFound, Message: "this is no GET request for a link that the gateway has made"}
	}
	record.Call.TaskID, record.Call.ContextID, record.Call.Endpoint.Tenant = link.TaskID, link.ContextID, link.Tenant
	record.TaskID, record.File = link.TaskID, link.Target().Path
	if refusal := x.actFor(link.Caller, link.Request(r), func() string { return quotaKey(&record.Caller, client) }, false); refusal != nil {
		return refusal
	}
	if isOwn, refusal := x.linker().Owns(link); !isOwn {
		return cmp.Or(refusal, gone(errors.New("the caller has been forgotten")))
	}
	needsFreshLink := &protocol.Error{Reason: protocol.Unauthorized, HTTPStatus: http.StatusGone, Message: "this link has expired; get the task again for a fresh one"}
	if link.HasExpired() {
		return needsFreshLink
	} else if x.lacksToken() {
		return needsFreshLink.Because(errNoToken)
	}
	if refusal := x.applyRules(rules.OnArrival); refusal != nil {
		return refusal
	}
	x.body = x.memory.Buffer(buffer.Request, 0)
	x.request.Body, x.request.Route, x.request.HTTP = &x.body, x.route(), x.watch(x.request.HTTP)
	x.client.awaitAgent()
	return x.explain(link.Download(x.chain(lastSteps, lastStop{x}), &x.request, &x.client))
}
