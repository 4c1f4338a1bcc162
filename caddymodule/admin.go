package caddymodule

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/front/cli"
	"github.com/caddya2a/caddy-a2a/internal/gateway"
)

func init() {
	caddy.RegisterModule(adminAPI{})
}

// adminAPI adds the routes below /a2a/ to Caddy's admin API. Each takes ?agent=<name>.
type adminAPI struct{}

// CaddyModule returns the Caddy module information.
func (adminAPI) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "admin.api.a2a", New: func() caddy.Module { return new(adminAPI) }}
}

// Routes implements caddy.AdminRouter.
func (adminAPI) Routes() []caddy.AdminRoute {
	return []caddy.AdminRoute{
		{Pattern: "/a2a/agents", Handler: agentsRoute(http.MethodGet, func(*http.Request, *Handler) error { return nil })},
		{Pattern: "/a2a/version", Handler: caddy.AdminHandlerFunc(tellVersion)},
		{Pattern: "/a2a/refresh", Handler: agentsRoute(http.MethodPost, func(r *http.Request, h *Handler) error {
			return h.gateway.RefreshNow(r.Context(), r.URL.Query().Get("accept") == "true")
		})},
		{Pattern: "/a2a/end-streams", Handler: caddy.AdminHandlerFunc(endStreams)},
		{Pattern: "/a2a/tasks", Handler: storeRoute(http.MethodGet, listTasks)},
		{Pattern: "/a2a/notifications", Handler: storeRoute(http.MethodGet, listNotifications)},
		{Pattern: "/a2a/forget", Handler: storeRoute(http.MethodPost, forgetCaller)},
		{Pattern: "/a2a/backup", Handler: storeRoute(http.MethodGet, backUp)},
	}
}

// chooseAgents checks a request's method, and returns the agents that it is for.
func chooseAgents(method string, r *http.Request) (*app, error) {
	if r.Method != method {
		return nil, caddy.APIError{HTTPStatus: http.StatusMethodNotAllowed, Err: fmt.Errorf("this path takes %s", method)}
	}
	name := r.URL.Query().Get("agent")
	chosen := &app{handlers: slices.DeleteFunc(slices.Clone(runningApp().handlers), func(h *Handler) bool { return name != "" && h.gateway.Name != name })}
	if name != "" && len(chosen.handlers) == 0 {
		return nil, caddy.APIError{HTTPStatus: http.StatusNotFound, Err: fmt.Errorf("no agent is named %q", name)}
	}
	return chosen, nil
}

// identitiesOf returns the caller that a request names, which is anonymous if it has none.
func identitiesOf(r *http.Request) (identities []authn.Identity, _ error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	schemes, names := query["scheme"], query["caller"]
	if anonymous := query.Get("anonymous") == "true"; err != nil || len(schemes) != len(names) || anonymous == (len(names) > 0) {
		return nil, badRequest(errors.New("name the caller with ?scheme=<scheme>&caller=<name>, percent-encoded, or with ?anonymous=true"))
	}
	for i, scheme := range schemes {
		identity := authn.Identity{Scheme: scheme, Name: names[i], ByUsername: query.Get("claim") == "username", CallerID: query.Get("caller_id")}
		if query.Has("issuer") {
			identity.Issuer = new(query.Get("issuer"))
		}
		identities = append(identities, identity)
	}
	return identities, nil
}

// agentsRoute acts on the chosen agents, and answers with their status. Only a GET has them probed.
func agentsRoute(method string, act func(*http.Request, *Handler) error) caddy.AdminHandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) error {
		chosen, err := chooseAgents(method, r)
		if err != nil {
			return err
		}
		var faults []error
		for _, h := range chosen.handlers {
			if err := act(r, h); err != nil {
				faults = append(faults, fmt.Errorf("%s: %w", h.gateway.Name, err))
			}
		}
		if err := errors.Join(faults...); err != nil {
			return caddy.APIError{HTTPStatus: http.StatusBadGateway, Err: err}
		}
		return writeJSON(w, statusOf(r.Context(), chosen.agents(), method == http.MethodGet && r.URL.Query().Get("probe") != "false"))
	}
}

// statusOf probes all agents at once, so that those which do not answer cost one wait together.
func statusOf(ctx context.Context, agents []*Handler, probes bool) []gateway.Status {
	statuses := make([]gateway.Status, len(agents))
	var all sync.WaitGroup
	for i, h := range agents {
		all.Go(func() {
			h.poolRefs.use()
			defer h.poolRefs.done()
			var probe gateway.Prober
			if probes {
				probe = h.probe
			}
			statuses[i] = h.gateway.Status(ctx, probe)
		})
	}
	all.Wait()
	return statuses
}

func writeJSON(w http.ResponseWriter, body any) error {
	w.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(w).Encode(body)
}

func tellVersion(w http.ResponseWriter, r *http.Request) error {
	if _, err := chooseAgents(http.MethodGet, r); err != nil {
		return err
	}
	_, caddyVersion := caddy.Version()
	caddyVersion, _, _ = strings.Cut(caddyVersion, " ") // A checksum follows.
	return writeJSON(w, cli.Versions{Module: moduleVersion(), Caddy: caddyVersion})
}

// moduleVersion returns the version of this module that Go has built in.
func moduleVersion() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append(build.Deps, &build.Main) {
			if module.Path == path.Dir(reflect.TypeFor[adminAPI]().PkgPath()) {
				return cmp.Or(module.Replace, module).Version
			}
		}
	}
	return "unknown"
}

var _ caddy.AdminRouter = (*adminAPI)(nil)
