package authn

import (
	"cmp"
	"encoding/base64"
	"errors"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/protocol"
)

const bearerScheme = "Bearer"

// Challenges returns the values of WWW-Authenticate for a request without
// credentials. There is always one, as every 401 needs (RFC 9110 §15.5.2).
func (p *Policy) Challenges() []string { return p.challenges(p.requirements, nil) }

// challenges returns a challenge for each scheme that the requirements name, and for each
// scheme that has rejected a credential. Without requirements, it returns one for every
// scheme.
func (p *Policy) challenges(requirements []Requirement, rejected []*binding) []string {
	var all []string
	offer := func(scheme *binding, scopes []string) {
		if c := p.challenge(scheme, scopes, slices.Contains(rejected, scheme)); !slices.Contains(all, c) {
			all = append(all, c)
		}
	}
	for _, requirement := range requirements {
		for _, scheme := range p.ordered {
			if scopes, ok := requirement[scheme.name]; ok {
				offer(scheme, scopes)
			}
		}
	}
	for _, scheme := range p.ordered {
		if len(requirements) == 0 || slices.Contains(rejected, scheme) && !requiresScheme(requirements, scheme.name) {
			offer(scheme, nil)
		}
	}
	if all == nil {
		return []string{bearerScheme + " realm=" + quoted(p.rules.Realm)}
	}
	// OAuth clients tend to read only the first challenge.
	order := func(challenge string) int {
		if strings.HasPrefix(challenge, bearerScheme) {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(all, func(a, b string) int { return cmp.Compare(order(a), order(b)) })
	return all
}

func (p *Policy) challenge(scheme *binding, scopes []string, rejected bool) string {
	challenge := scheme.authScheme + " realm=" + quoted(p.rules.Realm)
	switch scheme.authScheme {
	case "ApiKey":
		key := scheme.published.GetApiKeySecurityScheme()
		challenge += ", in=" + quoted(key.GetLocation()) + ", name=" + quoted(key.GetName())
	case "Basic": // RFC 7617 §2.1
		challenge += `, charset="UTF-8"`
	case bearerScheme: // RFC 6750 §3
		if rejected {
			challenge += `, error="invalid_token"`
		}
		scopes = scheme.scopePrefix.add(scopes)
		scopes = slices.Concat(scopes, missingScopes(scopes, scheme.scopePrefix.add(p.extraChallengeScopes)))
		if len(scopes) > 0 {
			challenge += ", scope=" + quoted(strings.Join(scopes, " "))
		}
		challenge += p.metadataParameter()
	}
	return challenge
}

// metadataParameter points a client to the provider (RFC 9728 §5.1).
func (p *Policy) metadataParameter() string {
	if p.rules.ResourceMetadataURL == "" || !p.TakesTokens() {
		return ""
	}
	return ", resource_metadata=" + quoted(p.rules.ResourceMetadataURL)
}

// rejectedError returns the error for a credential that was not accepted.
func (p *Policy) rejectedError(shared sharedPlace, cause error) *protocol.Error {
	if errors.Is(cause, ErrCertificateExpired) {
		return p.unauthenticated(p.requirements, shared.schemes, cause, "the client certificate has expired; connect again with a new one")
	}
	if FailureKind(cause) == expired {
		what := "token"
		if !slices.ContainsFunc(shared.schemes, func(s *binding) bool { return s.authScheme == bearerScheme }) {
			what = "API key"
		}
		return p.unauthenticated(p.requirements, shared.schemes, cause, "the %s has expired; get a new one", what)
	}
	return p.unauthenticated(p.requirements, shared.schemes, cause, "the credential was not accepted; the Agent Card's securitySchemes say what to send")
}

func (p *Policy) unauthenticated(requirements []Requirement, rejected []*binding, cause error, format string, args ...any) *protocol.Error {
	err := protocol.Errorf(protocol.Unauthenticated, format, args...).Because(cause)
	err.Challenges = p.challenges(requirements, rejected)
	return err
}

// insufficientScopeError returns the insufficient_scope error of RFC 6750 §3.1. It has that form
// even if the scheme that granted too few scopes does not use tokens.
func (p *Policy) insufficientScopeError(caller Caller, needed, lacks []string) *protocol.Error {
	slices.Sort(lacks)
	err := protocol.Errorf(protocol.Unauthorized, "insufficient_scope: the caller lacks %s", strings.Join(lacks, " ")).
		Because(fail(insufficientScope, "the caller %q lacks the scopes %q", cmp.Or(caller.Name, caller.credentials[0].subject), lacks))
	prefix := caller.scopePrefix()
	asked := prefix.add(needed)
	if p.isResource {
		// Such a client replaces its token with one for just these scopes, and must not lose any that it needs.
		kept := slices.DeleteFunc(prefix.add(caller.Scopes), func(scope string) bool { return !slices.Contains(p.TokenScopes(), scope) })
		asked = slices.Concat(asked, kept, prefix.add(p.extraChallengeScopes))
	}
	scope := strings.Join(slices.Compact(slices.Sorted(slices.Values(asked))), " ")
	err.Challenges = []string{bearerScheme + " realm=" + quoted(p.rules.Realm) + `, error="insufficient_scope", scope=` + quoted(scope) + p.metadataParameter()}
	return err
}

// LoginRequired returns the error for a caller whose provider wants the user to log in
// again. Claims is the provider's request for what the new token must show, as JSON, and
// authorizationURL is where to log in. Either may be empty. The challenge has the form that
// Microsoft's client libraries read.
func (p *Policy) LoginRequired(claims, authorizationURL string) *protocol.Error {
	challenge := bearerScheme + " realm=" + quoted(p.rules.Realm)
	if authorizationURL != "" {
		challenge += ", authorization_uri=" + quoted(authorizationURL)
	}
	if claims == "" {
		challenge += `, error="invalid_token"`
	} else {
		challenge += `, error="insufficient_claims", claims=` + quoted(base64.StdEncoding.EncodeToString([]byte(claims)))
	}
	err := protocol.Errorf(protocol.Unauthenticated, "your identity provider wants you to log in again before this agent may act for you; get a new token as WWW-Authenticate says")
	err.Challenges = []string{challenge + p.metadataParameter()}
	return err
}

// quoted returns text as an HTTP quoted-string. It writes "?" for quotes, backslashes and
// anything but printable ASCII.
func quoted(text string) string {
	return `"` + strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' || r == '"' || r == '\\' {
			return '?'
		}
		return r
	}, text) + `"`
}
