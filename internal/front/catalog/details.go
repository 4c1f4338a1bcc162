package catalog

import (
	"cmp"
	"html/template"
	"maps"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/front/credentials"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file works out how an agent can be called, once for each version of its card.

// details is what the page says of an agent, whatever the search.
type details struct {
	// Badges name the ways in.
	Badges []string
	// Brief is for the list, and Full for the agent's own page.
	Brief, Full template.HTML
	calls       []call
}

// call is one way to reach one of the agent's tenants.
type call struct {
	// Tenant is empty for an interface without one.
	Tenant string
	Way    credentials.Way
	Curl   string
	// HasMCP says that the tenant has an MCP server, even if there is no config for this way.
	HasMCP bool
	MCP    clientConfig
}

func (e *entry) calls() (calls []call) {
	var tenants []string
	for _, i := range e.Card.GetSupportedInterfaces() {
		if !slices.Contains(tenants, i.GetTenant()) && len(tenants) <= maxListed {
			tenants = append(tenants, i.GetTenant())
		}
	}
	for _, tenant := range tenants {
		for _, needs := range e.Policy.WaysToSend(tenant) {
			way := credentials.Describe(e.Card, needs)
			if len(calls) > maxListed { // One more shows that there are more.
				return calls
			} else if !e.NeedsToken || way.Has(isToken) {
				calls = append(calls, e.call(tenant, way))
			}
		}
	}
	return calls
}

func (e *entry) call(tenant string, way credentials.Way) call {
	c := call{Tenant: tenant, Way: way, Curl: curlCommand(e.Card, tenant, way)}
	i := slices.IndexFunc(e.MCP, func(server MCPServer) bool { return server.Tenant == tenant })
	extensions, canAsk := requiredExtensions(e.Card)
	c.HasMCP = i >= 0
	if !c.HasMCP || !canAsk {
		return c
	}
	name := e.ID
	if len(e.MCP) > 1 && tenant != "" {
		name = shortName(name+"-"+slug(tenant), e.MCP[i].URL, slug(tenant) != tenant)
	}
	// A client logs in if it gets a 401 when it connects, and so not where anyone may connect.
	c.MCP = mcpConfig(name, e.MCP[i].URL, way, extensions, !e.Policy.AllowsAnonymous())
	return c
}

// badgesOf names each way in once.
func badgesOf(calls []call) (badges []string) {
	isOpen := map[string]bool{} // by tenant
	for _, c := range calls {
		isOpen[c.Tenant] = isOpen[c.Tenant] || len(c.Way) == 0
	}
	open := "Open to all"
	if slices.Contains(slices.Collect(maps.Values(isOpen)), false) {
		open = "Partly open"
	}
	for _, c := range calls {
		if badge := cmp.Or(c.Way.Kinds(), open); !slices.Contains(badges, badge) {
			badges = append(badges, badge)
		}
	}
	return badges
}

// operationScopes are the further scopes of one operation.
type operationScopes struct {
	Operation protocol.Operation
	Scopes    []string
}

func (e *entry) describe() (*details, error) {
	d := &details{calls: e.calls()}
	d.Badges = badgesOf(d.calls)
	var further []operationScopes
	byOperation := e.Policy.FurtherScopes()
	for _, op := range slices.Sorted(maps.Keys(byOperation)) {
		further = append(further, operationScopes{op, byOperation[op]})
	}
	render := func(examples int) (template.HTML, error) {
		var html strings.Builder
		err := templates.ExecuteTemplate(&html, "details", struct {
			*entry
			Calls       []call
			Further     []operationScopes
			MaxExamples int
		}{e, d.calls, further, examples})
		return template.HTML(html.String()), err //nolint:gosec // the template has escaped it
	}
	var briefErr, fullErr error
	d.Brief, briefErr = render(maxExamples)
	d.Full, fullErr = render(maxListed)
	return d, cmp.Or(briefErr, fullErr)
}

// sharedConfig is a config for the MCP server of all agents.
type sharedConfig struct {
	clientConfig
	// Kinds names its credentials, and Provider is where a token among them comes from.
	Kinds, Provider string
	HasToken        bool
	// Agents counts those that take them.
	Agents int
}

// sharedConfigs returns a config for each way in, first the one that reaches the most agents.
func sharedConfigs(entries []*entry, address string) (configs []sharedConfig, _ error) {
	hasLogin := slices.ContainsFunc(entries, func(e *entry) bool { return len(e.MCP) > 0 && e.Policy.HasAudience(address) })
	var first *credentials.Credential // A client logs in at the first provider that it is told of.
	for _, e := range entries {
		d, err := e.details()
		if err != nil {
			return nil, err
		}
		extensions, canAsk := requiredExtensions(e.Card)
		var own []sharedConfig
		for _, c := range d.calls {
			var token credentials.Credential
			if i := slices.IndexFunc(c.Way, isToken); i >= 0 {
				token = c.Way[i]
			}
			// Where clients can log in, the address takes no request without credentials.
			if !c.HasMCP || !canAsk || hasLogin && len(c.Way) == 0 || token.IsToken && !e.Policy.HasAudience(address) {
				continue
			} else if token.IsToken && first == nil {
				first = &token
			}
			config := sharedConfig{Kinds: c.Way.Kinds(), Provider: token.Provider, HasToken: token.IsToken}
			config.clientConfig = mcpConfig("agents", address, c.Way, extensions, token.IsToken && token.Provider == first.Provider)
			if config.JSON != "" && !slices.Contains(own, config) {
				own = append(own, config)
			}
		}
		for _, config := range own {
			i := slices.IndexFunc(configs, func(known sharedConfig) bool {
				return known.clientConfig == config.clientConfig && known.Provider == config.Provider
			})
			if i < 0 {
				i, configs = len(configs), append(configs, config)
			}
			configs[i].Agents++
		}
	}
	slices.SortStableFunc(configs, func(a, b sharedConfig) int { return b.Agents - a.Agents })
	return configs, nil
}

func isToken(c credentials.Credential) bool { return c.IsToken }
