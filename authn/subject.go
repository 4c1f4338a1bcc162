package authn

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"github.com/caddya2a/caddy-a2a/internal/base/issuer"
)

const (
	maxSubjectLength = 1024
	maxSPIFFELength  = 2048 // SPIFFE-ID §2.3
)

// userClaim matches the names of claims which show that a token belongs to a user, in any
// letter case and without "_" or "-". Such a claim names the caller only if the operator
// chooses it, as it may be unverified, or pass from one person to another.
var userClaim = regexp.MustCompile(`(?i)(user|userid|username|email)$|^(uid|oid|upn|login|uniquename|subject|accountid|resourceownerid)$`)

// identify returns the grant for a token: its issuer, subject and scopes. The token's iss
// has already been checked against the accepted issuers.
func (v *tokenVerifier) identify(token claims, accepted []string) (*grant, error) {
	name, limit := token.text("iss"), maxSubjectLength
	if v.config.TrustDomain != "" {
		subject, _ := token["sub"].(string)
		if id, err := spiffeid.FromString(subject); err != nil || !id.MemberOf(v.trustDomain) || id.Path() == "" {
			return nil, fail(wrongIssuer, "expected a workload of the trust domain %s in claim sub, received %.200q", v.trustDomain, subject)
		}
		name, limit = v.trustDomain.IDString(), maxSPIFFELength
	} else if name == "" && len(accepted) > 0 { // an introspection response may leave it out
		name = accepted[0]
	}

	claim, err := v.config.callerClaim(token)
	if err != nil {
		return nil, err
	}
	spellings := issuer.Spellings(name, accepted)
	g := &grant{issuer: spellings[0], subject: token.text(claim), scopes: token.scopes(v.config.ScopeClaim)}
	if g.subject == "" || len(g.subject) > limit {
		return nil, fail(wrongClaim, "the token names no caller of at most %d bytes in claim %s; set `caller_claim`", limit, claim)
	}
	if len(spellings) > 1 {
		g.spellings = spellings
	}
	// People choose their user names, so one may equal a client's id or a sub.
	if v.config.CallerClaim == "" && claim == "username" {
		g.namespace = claim
	}
	return g, nil
}

// delegatedNamespace returns the namespace for a caller that another gateway vouches for.
// Callers of two of that gateway's schemes may share a name, so the caller_id claim has to
// tell them apart.
func delegatedNamespace(callerID string) string {
	return "caller_id" + strconv.Itoa(len(callerID)) + ":" + callerID
}

// callerClaim returns the claim that names the caller. It picks client_id only if the
// token names no user, since otherwise all users of one client would be one caller.
func (c *TokenConfig) callerClaim(token claims) (string, error) {
	has := func(claim string) bool { return token[claim] != nil && token[claim] != "" && token[claim] != false }
	switch {
	case c.CallerClaim != "":
		return c.CallerClaim, nil
	case token["sub"] != nil:
		return "sub", nil
	case has("username"): // RFC 7662 §2.2
		return "username", nil
	}
	for _, claim := range slices.Sorted(maps.Keys(token)) {
		if has(claim) && userClaim.MatchString(separators.Replace(claim)) {
			return "", fail(wrongClaim, "the token has no sub, but names a user in claim %.80q; write `caller_claim` with a claim that is unique to each caller", claim)
		}
	}
	return "client_id", nil
}

// checkIssuer refuses a token whose iss is none of those accepted.
func (c *TokenConfig) checkIssuer(token claims, accepted []string) error {
	if c.TrustDomain != "" && len(c.Issuers) == 0 {
		return nil // identify checks the trust domain of the subject instead
	}
	received, _ := token["iss"].(string)
	hint := ""
	for _, name := range issuer.Accepted(accepted) {
		if strings.Contains(name, issuer.TenantTemplate) {
			// The template alone would admit every organisation in the world.
			if c.Claims["tid"] == nil {
				hint = "; for a multi-tenant issuer write `claim tid <tenant ids...>` or `issuer <values...>`"
				continue
			}
			name = strings.ReplaceAll(name, issuer.TenantTemplate, token.text("tid"))
		}
		if received == name {
			return nil
		}
	}
	return fail(wrongIssuer, "expected the issuer %q, received %.200q%s", accepted, received, hint)
}
