package caddymodule

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/rules"
)

func init() {
	httpcaddyfile.RegisterDirective("a2a_catalog", parseCatalog)
	httpcaddyfile.RegisterHandlerDirective("a2a", func(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		handler := new(Handler)
		return handler, handler.UnmarshalCaddyfile(h.Dispenser)
	})
	// Both come before invoke, and so before every handle: merely before reverse_proxy, they
	// would be skipped when the proxy is in a sibling handle.
	httpcaddyfile.RegisterDirectiveOrder("a2a_catalog", httpcaddyfile.Before, "invoke")
	httpcaddyfile.RegisterDirectiveOrder("a2a", httpcaddyfile.Before, "invoke")
}

// UnmarshalCaddyfile reads `a2a [<matcher>] { … }`. docs/reference.md has the
// syntax.
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return parseDirective(d, h.options())
}

func parseDirective(d *caddyfile.Dispenser, all options) error {
	d.Next()
	directive := d.Val()
	if d.NextArg() {
		return d.Errf("%s takes no argument but a matcher", directive)
	}
	return all.parse(d, directive)
}

func (c *Config) options() options {
	return options{
		"card":          {usage: "<file|URL> [<URLs...>]", block: c.cardOptions},
		"public_url":    word("<URL>", &c.PublicURL),
		"name":          word("<name>", &c.Name),
		"interface":     {usage: "<binding> <version> [<path>]", repeats: true, block: c.interfaceOptions},
		"capabilities":  {block: c.capabilityOptions},
		"extended_card": word("<file|agent>", &c.ExtendedCard),
		"max_age":       pointer("<duration>", &c.MaxAge, parseDurationOrOff),

		"sign_key":          {usage: "<file>", repeats: true, block: c.signKeyOptions},
		"rotate_key":        duration(&c.RotateKey),
		"compat_signatures": pointer("<on|off>", &c.CompatSignatures, parseSwitch),
		"jwks_path":         word("<path>", &c.JWKSPath),

		"api_key":             named(&c.APIKey, apiKeyOptions),
		"basic":               named(&c.Basic, (*BasicScheme).options),
		"bearer":              named(&c.Bearer, (*TokenScheme).options),
		"oauth2":              named(&c.OAuth2, (*TokenScheme).options),
		"oidc":                named(&c.OIDC, (*TokenScheme).options),
		"mtls":                named(&c.MTLS, (*MTLSScheme).options),
		"require":             require(&c.Require),
		"operation":           {usage: "<names...>", repeats: true, block: c.operationOptions},
		"tenant":              named(&c.Tenants, func(own *[]authn.Requirement) options { return options{"require": require(own)} }),
		"allow_anonymous":     flag(&c.AllowAnonymous),
		"forward_credentials": flag(&c.ForwardCredentials),

		"report_only":    {usage: "[<rules...>]", set: c.setReportOnly},
		"caller_metrics": {usage: "[<max callers>]", set: c.setCallerMetrics},

		"agent_auth":     {module: c.parseAgentAuth},
		"identity_token": {block: c.identityOptions},
		"hide_callers":   {block: c.hideCallersOptions},

		"extension_method":    words("<names...>", &c.ExtensionMethods),
		"max_body":            value("<size>", &c.MaxBody, parseSize),
		"max_buffered":        value("<size>", &c.MaxBuffered, parseSize),
		"enforce_input_modes": flag(&c.EnforceInputModes),
		"isolate_tasks":       {usage: "[<retention|off>]", block: c.isolationOptions},
		"deduplicate":         {usage: "[<window>]", set: c.setDeduplicate},
		"store":               {usage: "<file|URL>", block: c.storeOptions},
		"rate_limit":          {usage: "<count> <window> [<operations...>]", repeats: true, block: c.rateLimitOptions},
		"max_calls":           openLimit(&c.MaxCalls, &c.CallLimits),
		"max_streams":         openLimit(&c.MaxStreams, &c.StreamLimits),
		"webhooks":            {usage: "[<off>]", block: c.webhookOptions},
		"files":               {usage: "<paths...>", block: c.fileOptions},
		"guard":               {usage: "<name>", repeats: true, block: c.guardOptions},
		"audit":               {block: c.auditOptions},
		"keepalive":           pointer("<duration|off>", &c.Keepalive, parseDurationOrOff),
		"bridge":              {usage: "[<drop_unknown>]", set: c.setBridge},
		"mcp":                 {usage: "[<path>]", block: c.mcpOptions},
	}
}

func done() error { return nil }

// argument returns an optional argument, or "".
func argument(args []string, i int) string {
	if i < len(args) {
		return args[i]
	}
	return ""
}

func (c *Config) cardOptions(args []string) (options, func() error) {
	c.Card = &Card{Source: args[0], Alternatives: args[1:], Headers: map[string][]string{}}
	return options{
		"refresh":    duration(&c.Card.Refresh),
		"trust":      word("<file|URL>", &c.Card.Trust),
		"pin":        word("<digest>", &c.Card.Pin),
		"max_stale":  duration(&c.Card.MaxStale),
		"header":     headers(c.Card.Headers),
		"agent_auth": pointer("<on|off>", &c.Card.AgentAuth, parseSwitch),
	}, done
}

func headers(into map[string][]string) option {
	return option{usage: "<name> <value>", repeats: true, set: func(args []string) error {
		into[args[0]] = append(into[args[0]], args[1])
		return nil
	}}
}

func (c *Config) interfaceOptions(args []string) (options, func() error) {
	c.Interfaces = append(c.Interfaces, Interface{Binding: args[0], Version: args[1], Path: argument(args, 2)})
	added := &c.Interfaces[len(c.Interfaces)-1]
	return options{"tenant": word("<value>", &added.Tenant), "base64_twice": flag(&added.Base64Twice)}, done
}

func (c *Config) capabilityOptions([]string) (options, func() error) {
	return options{
		"streaming":          pointer("<on|off>", &c.Capabilities.Streaming, parseSwitch),
		"push_notifications": pointer("<on|off>", &c.Capabilities.PushNotifications, parseSwitch),
		"extended_card":      pointer("<on|off>", &c.Capabilities.ExtendedCard, parseSwitch),
	}, done
}

func (c *Config) signKeyOptions(args []string) (options, func() error) {
	c.SignKeys = append(c.SignKeys, SignKey{File: args[0]})
	key := &c.SignKeys[len(c.SignKeys)-1]
	return options{
		"kid": word("<id>", &key.KeyID),
		"not_after": value("<time>", &key.NotAfter, func(text string) (time.Time, error) {
			t, err := time.Parse(time.RFC3339, text)
			if err != nil {
				err = errors.New("expected an RFC 3339 time with its zone, such as 2030-01-31T00:00:00Z")
			}
			return t, err
		}),
	}, done
}

func (c *Config) operationOptions(args []string) (options, func() error) {
	c.Operations = append(c.Operations, Operation{Names: args})
	return options{"scopes": words("<scopes...>", &c.Operations[len(c.Operations)-1].Scopes)}, done
}

func (c *Config) identityOptions([]string) (options, func() error) {
	c.IdentityToken = new(IdentityToken)
	return options{"audience": words("<values...>", &c.IdentityToken.Audiences), "lifetime": duration(&c.IdentityToken.Lifetime)}, done
}

func (c *Config) isolationOptions(args []string) (options, func() error) {
	c.IsolateTasks = &IsolateTasks{Off: argument(args, 0) == "off"}
	var err error
	if len(args) > 0 && !c.IsolateTasks.Off {
		c.IsolateTasks.Retention, err = parseDuration(args[0])
	}
	if err != nil {
		err = fmt.Errorf("%w, or `off`", err)
	}
	return options{
		"wait_for_ids": duration(&c.IsolateTasks.WaitForIDs),
		"max_tasks":    value("<count>", &c.IsolateTasks.MaxTasks, parseCount),
	}, func() error { return err }
}

func (c *Config) setDeduplicate(args []string) (err error) {
	c.Deduplicate = new(Deduplicate)
	if len(args) > 0 {
		c.Deduplicate.Window, err = parseDuration(args[0])
	}
	return err
}

func (c *Config) storeOptions(args []string) (options, func() error) {
	c.Store = &Store{Location: args[0]}
	return options{
		"ca": word("<file>", &c.Store.CA),
		"sentinel": {usage: "<master> [<addresses...>]", set: func(args []string) error {
			c.Store.Sentinel, c.Store.Addresses = args[0], strings.Join(args[1:], " ")
			return nil
		}},
		"sentinel_user":     word("<name>", &c.Store.SentinelUser),
		"sentinel_password": word("<password>", &c.Store.SentinelPassword),
		"cluster": {usage: "[<addresses...>]", set: func(args []string) error {
			c.Store.Cluster, c.Store.Addresses = true, strings.Join(args, " ")
			return nil
		}},
	}, done
}

func (c *Config) setBridge(args []string) error {
	c.Bridge, c.BridgeDropsUnknown = true, len(args) > 0
	if len(args) > 0 && args[0] != "drop_unknown" {
		return errors.New("expected drop_unknown, or nothing")
	}
	return nil
}

func (c *Config) setReportOnly(args []string) error {
	c.ReportOnly = &rules.ReportOnly{Rules: args}
	return c.ReportOnly.Check()
}

func (c *Config) setCallerMetrics(args []string) (err error) {
	c.CallerMetrics = new(CallerMetrics)
	if len(args) > 0 {
		c.CallerMetrics.MaxCallers, err = parseCount(args[0])
	}
	return err
}

func (c *Config) rateLimitOptions(args []string) (options, func() error) {
	count, badCount := parseCount(args[0])
	window, badWindow := parseDuration(args[1])
	c.RateLimits = append(c.RateLimits, RateLimit{Count: count, Window: window, Operations: args[2:]})
	added := &c.RateLimits[len(c.RateLimits)-1]
	return limitOptions(&added.Plan, &added.Shared), func() error { return errors.Join(badCount, badWindow) }
}

// openLimit is max_calls or max_streams.
func openLimit(plain *int, plans *[]OpenLimit) option {
	return option{usage: "<count>", repeats: true, block: func(args []string) (options, func() error) {
		count, err := parseCount(args[0])
		limit := OpenLimit{Count: count}
		return limitOptions(&limit.Plan, &limit.Shared), func() error {
			switch {
			case limit.Scopes != nil || limit.Callers != nil || limit.Shared != "":
				*plans = append(*plans, limit)
			case *plain != 0:
				return errors.New("it is given twice; a limit for some callers has a block with `scope` or `caller`")
			default:
				*plain = count
			}
			return err
		}
	}}
}

func limitOptions(p *Plan, shared *string) options {
	return options{
		"shared": word("<name>", shared),
		"scope":  words("<scopes...>", &p.Scopes),
		"caller": {usage: "<scheme> <names...>", repeats: true, set: func(args []string) error {
			if p.Callers == nil {
				p.Callers = map[string][]string{}
			}
			p.Callers[args[0]] = append(p.Callers[args[0]], args[1:]...)
			return nil
		}},
	}
}
