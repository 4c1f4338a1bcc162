package caddymodule

import (
	"errors"
	"slices"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/base/keyline"
)

// This file holds the Caddyfile syntax of scheme blocks and requirements.

// named is a block that is stored under its one argument.
func named[T any](into *map[string]T, inner func(*T) options) option {
	return option{usage: "<name>", repeats: true, block: func(args []string) (options, func() error) {
		block := new(T)
		return inner(block), func() error {
			if _, taken := (*into)[args[0]]; taken {
				return errors.New("this name is given twice")
			}
			if *into == nil {
				*into = map[string]T{}
			}
			(*into)[args[0]] = *block
			return nil
		}
	}}
}

// require is one line, or a block whose lines are all needed.
func require(into *[]authn.Requirement) option {
	return option{usage: "[<scheme>] [<scopes...>]", repeats: true, block: func(args []string) (options, func() error) {
		requirement := authn.Requirement{}
		*into = append(*into, requirement)
		if len(args) > 0 {
			requirement[args[0]] = append([]string{}, args[1:]...)
			return nil, done
		}
		return options{"*": {usage: "<scheme> [<scopes...>]", set: func(args []string) error {
			requirement[args[0]] = append([]string{}, args[1:]...)
			return nil
		}}}, done
	}}
}

func accounts(usage string, into *[]authn.Account, hasSecret bool) option {
	return option{usage: usage, repeats: true, set: func(args []string) error {
		account := authn.Account{Caller: args[0], Scopes: args[1:]}
		if hasSecret {
			account.Secret, account.Scopes = args[1], args[2:]
		}
		*into = append(*into, account)
		return refuseAttributes(account)
	}}
}

func addKey(s *authn.APIKeyConfig, args []string) error {
	if slices.ContainsFunc(args[:2], keyline.NamesAttribute) {
		return keyline.ErrMisplaced
	}
	granted, err := keyline.Parse(args[2:])
	s.Keys = append(s.Keys, authn.Account{Caller: args[0], Secret: args[1], Scopes: granted.Scopes, NotAfter: granted.NotAfter, ID: granted.ID})
	return err
}

func apiKeyOptions(s *authn.APIKeyConfig) options {
	all := options{
		"key":       {usage: "<caller> <secret> [<scopes...>] [not_after=<date or time>] [id=<label>]", repeats: true, set: func(args []string) error { return addKey(s, args) }},
		"keys_file": word("<file>", &s.File),
	}
	for _, in := range [...]string{"header", "query", "cookie"} {
		all[in] = option{usage: "<name>", set: func(args []string) error {
			if s.In != "" {
				return errors.New("a scheme has its key in one place; add another api_key block")
			}
			s.In, s.Name = in, args[0]
			return nil
		}}
	}
	return all
}

func (s *BasicScheme) options() options {
	return options{"user": accounts("<caller> <hash> [<scopes...>]", &s.Users, true)}
}

func (s *MTLSScheme) options() options {
	return options{"allow": accounts("<SAN or SPIFFE id> [<scopes...>]", &s.Allow, false)}
}

func (s *TokenScheme) options() options {
	s.Claims, s.Headers = map[string][]string{}, map[string][]string{}
	return options{
		"discovery_url":  word("<URL>", &s.DiscoveryURL),
		"jwks_url":       word("<URL>", &s.JWKSURL),
		"jwks_file":      word("<file>", &s.JWKSFile),
		"header":         headers(s.Headers),
		"trust_domain":   word("<name>", &s.TrustDomain),
		"token_type":     words("<values...>", &s.TokenTypes),
		"issuer":         words("<values...>", &s.Issuers),
		"audience":       words("<values...>", &s.Audiences),
		"audience_claim": word("<name>", &s.AudienceClaim),
		"caller_claim":   word("<name>", &s.CallerClaim),
		"scope_claim":    word("<name>", &s.ScopeClaim),
		"scope_prefix":   word("<prefix>", &s.ScopePrefix),
		"claim": {usage: "<name> <allowed values...>", repeats: true, set: func(args []string) error {
			if s.Claims[args[0]] != nil {
				return errors.New("this claim is given twice; list its allowed values on one line")
			}
			s.Claims[args[0]] = args[1:]
			return nil
		}},
		"introspect": {usage: "<client id> <secret> [<URL>]", set: func(args []string) error {
			s.Introspect = &Introspect{args[0], args[1], argument(args, 2)}
			return nil
		}},
		"token_url":           word("<URL>", &s.TokenURL),
		"ca":                  word("<file>", &s.CA),
		"allow_http":          flag(&s.AllowHTTP),
		"refresh":             duration(&s.Refresh),
		"max_stale":           duration(&s.MaxStale),
		"introspection_cache": duration(&s.IntrospectionCache),
	}
}
