package caddymodule

import (
	"cmp"
	"encoding/json"
	"errors"
	"regexp"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"golang.org/x/net/http/httpguts"
	"golang.org/x/oauth2"

	"github.com/caddya2a/caddy-a2a/agentauth"
	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/internal/base/textfile"
	"github.com/caddya2a/caddy-a2a/internal/step/credential"
)

// This file holds the built-in kinds of agent_auth. Provisioning one makes no call.

func init() {
	for _, kind := range []caddy.Module{headerAuth{}, oauth2Auth{}, exchangeAuth{}, googleAuth{}, awsAuth{}} {
		caddy.RegisterModule(kind)
	}
}

func kindInfo[T any, M interface {
	*T
	caddy.Module
	caddy.Provisioner
	caddyfile.Unmarshaler
	agentauth.Source
}](name string) caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: caddy.ModuleID(agentauth.Namespace + "." + name), New: func() caddy.Module { return M(new(T)) }}
}

// parseKind reads a kind's line, and its block.
func parseKind(d *caddyfile.Dispenser, o option) error {
	d.Next()
	return o.parse(d, "agent_auth "+d.Val(), d.RemainingArgs())
}

func kindBlock(inner options) option {
	return option{block: func([]string) (options, func() error) { return inner, done }}
}

const maxCredentialFileSize = 64 << 10

// secretFile returns the text of a file. Its name must not be the secret itself, which would
// end up in an error.
func (s *settings) secretFile(option, name string) string {
	name = s.text(option, name)
	if strings.ContainsAny(name, "\n{") || strings.HasPrefix(name, "eyJ") {
		s.fail("%s: expected the name of a file, not its content", option)
		return ""
	}
	content, err := textfile.Read(name, maxCredentialFileSize)
	s.check(option, err)
	text := strings.Trim(string(content), padding)
	if text == "" {
		s.fail("%s: %s is empty", option, name)
	}
	return text
}

// headerAuth sends one header.
type headerAuth struct {
	// The header's name, such as Authorization.
	Name string `json:"name,omitempty"`
	// Its value. A {file.PATH} in it is read again every second.
	Value string `json:"value,omitempty"`

	agentauth.Source `json:"-"`
}

func (headerAuth) CaddyModule() caddy.ModuleInfo { return kindInfo[headerAuth]("header") }

func (a *headerAuth) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return parseKind(d, option{usage: `<name> "<value>"`, set: func(args []string) error {
		a.Name, a.Value = args[0], args[1]
		return nil
	}})
}

func (a *headerAuth) Provision(caddy.Context) error {
	s := newSettings()
	if !httpguts.ValidHeaderFieldName(a.Name) || strings.Trim(a.Value, padding) == "" {
		s.fail("it needs the name of a header, without a colon, and a value")
	}
	source := &credential.Header{Name: a.Name}
	source.Initial, source.Value = changing(s, func(s *settings) string { return s.secret("header "+a.Name, a.Value) })
	a.Source = source
	return s.err
}

// tokenClient is the gateway's login at a provider's token endpoint.
type tokenClient struct {
	// The provider's token endpoint. Required.
	TokenURL string `json:"token_url,omitempty"`
	// Required.
	ClientID string `json:"client_id,omitempty"`
	// A {file.PATH} in it is read for each request.
	ClientSecret string `json:"client_secret,omitempty"`
	// Where the secret goes: "basic" or "body". Default: basic, and body if the provider
	// refuses that.
	ClientAuth string `json:"client_auth,omitempty"`
	// A file with a JWT that proves the client, in place of a secret. It is read for each request.
	ClientAssertionFile string `json:"client_assertion_file,omitempty"`
	// What the token is asked for.
	Scopes    []string `json:"scopes,omitempty"`
	Audiences []string `json:"audiences,omitempty"`
	Resources []string `json:"resources,omitempty"`
	// A PEM file of the authorities to trust for the provider, in place of the system's.
	CA string `json:"ca,omitempty"`
	// Permits plain HTTP to a provider that is not on loopback.
	AllowHTTP bool `json:"allow_http,omitempty"`
}

func (c *tokenClient) options() options {
	return options{
		"token_url":             word("<URL>", &c.TokenURL),
		"client_id":             word("<id>", &c.ClientID),
		"client_secret":         word("<secret>", &c.ClientSecret),
		"client_auth":           word("<basic|body>", &c.ClientAuth),
		"client_assertion_file": word("<file>", &c.ClientAssertionFile),
		"scopes":                words("<scopes...>", &c.Scopes),
		"audience":              words("<values...>", &c.Audiences),
		"resource":              words("<URLs...>", &c.Resources),
		"ca":                    word("<file>", &c.CA),
		"allow_http":            flag(&c.AllowHTTP),
	}
}

func (c *tokenClient) source() (*credential.OAuth2, error) {
	s := newSettings()
	roots, _ := s.authorities("ca", c.CA)
	style, knownStyle := map[string]oauth2.AuthStyle{"": oauth2.AuthStyleAutoDetect, "basic": oauth2.AuthStyleInHeader, "body": oauth2.AuthStyleInParams}[c.ClientAuth]
	source := &credential.OAuth2{
		Client: fetch.New(roots), TokenURL: s.text("token_url", c.TokenURL), ClientID: s.text("client_id", c.ClientID), Style: style,
		Scopes: s.texts("scopes", c.Scopes), Audiences: s.texts("audience", c.Audiences), Resources: s.texts("resource", c.Resources),
	}
	switch {
	case source.TokenURL == "" || source.ClientID == "":
		s.fail("`token_url <URL>` and `client_id <id>` are required")
	case (c.ClientSecret == "") == (c.ClientAssertionFile == ""):
		s.fail("it needs either `client_secret <secret>` or `client_assertion_file <file>`")
	case !knownStyle || c.ClientAuth != "" && c.ClientSecret == "":
		s.fail("client_auth: expected basic or body, beside a `client_secret`")
	case c.ClientSecret != "":
		_, source.Secret = changing(s, func(s *settings) string { return s.secret("client_secret", c.ClientSecret) })
	default:
		_, source.Assertion = changing(s, func(s *settings) string { return s.secretFile("client_assertion_file", c.ClientAssertionFile) })
	}
	s.check("token_url", fetch.CheckProviderURL(source.TokenURL, c.AllowHTTP))
	return source, s.err
}

// oauth2Auth gets a token with the client credentials grant.
type oauth2Auth struct {
	tokenClient

	agentauth.Source `json:"-"`
}

func (oauth2Auth) CaddyModule() caddy.ModuleInfo { return kindInfo[oauth2Auth]("oauth2") }

func (a *oauth2Auth) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return parseKind(d, kindBlock(a.options()))
}

func (a *oauth2Auth) Provision(caddy.Context) (err error) {
	a.Source, err = a.source()
	return err
}

// exchangeAuth exchanges each caller's token for one that is meant for the agent (RFC 8693).
type exchangeAuth struct {
	tokenClient
	// What the provider is told that callers' tokens are.
	// Default: urn:ietf:params:oauth:token-type:access_token.
	SubjectTokenType string `json:"subject_token_type,omitempty"`
	// Uses Entra ID's on-behalf-of grant instead.
	OnBehalfOf bool `json:"on_behalf_of,omitempty"`

	agentauth.Exchanger `json:"-"`
}

func (exchangeAuth) CaddyModule() caddy.ModuleInfo { return kindInfo[exchangeAuth]("token_exchange") }

func (a *exchangeAuth) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	all := a.options()
	all["subject_token_type"], all["on_behalf_of"] = word("<URI>", &a.SubjectTokenType), flag(&a.OnBehalfOf)
	return parseKind(d, kindBlock(all))
}

func (a *exchangeAuth) Provision(caddy.Context) error {
	if a.OnBehalfOf && a.SubjectTokenType != "" {
		return errors.New("`on_behalf_of` has no `subject_token_type`")
	}
	source, err := a.source()
	a.Exchanger = credential.TokenExchange{OAuth2: source, SubjectTokenType: a.SubjectTokenType, OnBehalfOf: a.OnBehalfOf}
	return err
}

// googleAuth gets a token from Google.
type googleAuth struct {
	// Gets an ID token for this audience, as Cloud Run needs it.
	Audience string `json:"audience,omitempty"`
	// Gets an access token with these scopes instead.
	Scopes []string `json:"scopes,omitempty"`
	// A service account's key, or another of Google's credentials files. Default: the
	// Application Default Credentials.
	CredentialsFile string `json:"credentials_file,omitempty"`

	agentauth.Source `json:"-"`
}

func (googleAuth) CaddyModule() caddy.ModuleInfo { return kindInfo[googleAuth]("google") }

func (a *googleAuth) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return parseKind(d, kindBlock(options{
		"audience":         word("<URL>", &a.Audience),
		"scopes":           words("<scopes...>", &a.Scopes),
		"credentials_file": word("<file>", &a.CredentialsFile),
	}))
}

func (a *googleAuth) Provision(caddy.Context) error {
	s := newSettings()
	source := &credential.Google{Audience: s.text("audience", a.Audience), Scopes: s.texts("scopes", a.Scopes)}
	if (source.Audience == "") == (source.Scopes == nil) {
		s.fail("it needs either `audience <URL>` for an ID token, or `scopes <scopes...>` for an access token")
	}
	if a.CredentialsFile != "" {
		_, source.Account = changing(s, func(s *settings) string {
			text := s.secretFile("credentials_file", a.CredentialsFile)
			if !json.Valid([]byte(text)) {
				s.fail("credentials_file: expected the JSON file that Google has made")
			}
			return text
		})
	}
	a.Source = source
	return s.err
}

// awsAuth signs each request with AWS Signature Version 4. The keys are those that the AWS
// SDK finds: in the environment, the shared files, or the role of the pod, task or instance.
type awsAuth struct {
	// The region of the agent, such as us-east-1. Required.
	Region string `json:"region,omitempty"`
	// The service that the signature is for. Default: bedrock-agentcore.
	Service string `json:"service,omitempty"`
	// A profile of the shared files. Default: as the SDK chooses.
	Profile string `json:"profile,omitempty"`

	agentauth.Source `json:"-"`
}

func (awsAuth) CaddyModule() caddy.ModuleInfo { return kindInfo[awsAuth]("aws") }

func (a *awsAuth) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return parseKind(d, kindBlock(options{
		"region":  word("<name>", &a.Region),
		"service": word("<name>", &a.Service),
		"profile": word("<name>", &a.Profile),
	}))
}

var awsName = regexp.MustCompile(`^[a-z0-9-]+$`)

func (a *awsAuth) Provision(caddy.Context) error {
	s := newSettings()
	source := &credential.AWS{Region: s.text("region", a.Region), Service: cmp.Or(s.text("service", a.Service), "bedrock-agentcore"), Profile: s.text("profile", a.Profile)}
	if !awsName.MatchString(source.Region) || !awsName.MatchString(source.Service) {
		s.fail("it needs `region <name>`, such as us-east-1, and any `service` in lower case too")
	}
	a.Source = source
	return s.err
}
