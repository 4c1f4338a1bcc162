package authn

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
)

const (
	// leeway allows for clocks that differ.
	leeway = 30 * time.Second
	// tenantTemplate stands in the issuer that Entra ID's multi-tenant
	// endpoints publish.
	tenantTemplate = "{tenantid}"

	maxSubjectLength = 1024
)

// claims is a token's payload, or an introspection answer.
type claims map[string]any

// parseClaims returns nil for anything but an object with each name once.
func parseClaims(payload []byte) (c claims) {
	if json.Unmarshal(payload, &c) != nil {
		return nil
	}
	return c
}

// find follows dots into nested objects. A name that itself holds dots, as a
// URL does, is found too.
func (c claims) find(name string) any {
	if value, ok := c[name]; ok {
		return value
	}
	for i := range len(name) {
		if name[i] != '.' {
			continue
		}
		if inner, ok := c[name[:i]].(map[string]any); ok {
			if value := claims(inner).find(name[i+1:]); value != nil {
				return value
			}
		}
	}
	return nil
}

// texts returns a claim's value, or each in its list, as text.
func (c claims) texts(name string) (texts []string) {
	value := c.find(name)
	list, ok := value.([]any)
	if !ok {
		list = []any{value}
	}
	for _, item := range list {
		switch v := item.(type) {
		case string:
			texts = append(texts, v)
		case bool:
			texts = append(texts, strconv.FormatBool(v))
		case float64:
			if -1<<53 < v && v < 1<<53 { // beyond, two ids could round to one
				texts = append(texts, strconv.FormatFloat(v, 'f', -1, 64))
			}
		}
	}
	return texts
}

func (c claims) text(name string) string {
	if texts := c.texts(name); len(texts) == 1 {
		return texts[0]
	}
	return ""
}

func (c claims) time(name string) (t time.Time, present bool, err error) {
	seconds, ok := c[name].(float64)
	switch {
	case c[name] == nil:
		return t, false, nil
	case !ok || seconds < 0 || seconds > 1<<40:
		return t, false, fail(malformed, "claim %s is no time", name)
	}
	return time.Unix(int64(seconds), 0), true, nil
}

func (c claims) scopes(configured string) []string {
	names := []string{"scope", "scp"}
	if configured != "" {
		names = []string{configured}
	}
	for _, name := range names {
		if text, ok := c.find(name).(string); ok {
			return strings.Fields(text)
		}
		if list := c.texts(name); list != nil {
			return list
		}
	}
	return nil
}

// checkClaims applies the scheme's rules. An introspection answer comes from
// the provider itself, so it may leave out iss and exp (RFC 7662 §2.2).
func (v *tokenVerifier) checkClaims(payload []byte, isJWT bool, now time.Time) (found verdict) {
	c := parseClaims(payload)
	if c == nil {
		return verdict{err: fail(malformed, "the claims are no JSON object with each name once")}
	}
	issuers := v.issuers()
	issuer := c.text("iss")
	if isJWT || issuer != "" && issuers != nil {
		if err := v.checkIssuer(c, issuers); err != nil {
			return verdict{err: err}
		}
	} else if len(issuers) > 0 {
		issuer = issuers[0]
	}
	if found.until, found.err = checkTimes(c, isJWT, now); found.err != nil {
		return found
	}
	if found.err = v.checkValues(c); found.err != nil {
		return found
	}

	subject := c.text("sub")
	if name := v.config.CallerClaim; name != "" {
		subject = c.text(name)
	} else if c["sub"] == nil { // a client-credentials token
		subject = c.text("client_id")
	}
	if subject == "" || len(subject) > maxSubjectLength {
		return verdict{err: fail(wrongClaim, "the token names no caller of at most %d bytes; set `caller_claim`", maxSubjectLength)}
	}
	found.grant = &grant{issuer, subject, c.scopes(v.config.ScopeClaim)}
	return found
}

func (v *tokenVerifier) checkIssuer(c claims, issuers []string) error {
	received, _ := c["iss"].(string)
	hint := ""
	for _, issuer := range issuers {
		if strings.Contains(issuer, tenantTemplate) {
			// The template alone would admit every organisation in the world.
			if v.config.Claims["tid"] == nil {
				hint = "; for a multi-tenant issuer write `claim tid <tenant ids...>` or `issuer <values...>`"
				continue
			}
			issuer = strings.ReplaceAll(issuer, tenantTemplate, c.text("tid"))
		}
		if received == issuer {
			return nil
		}
	}
	return fail(wrongIssuer, "expected the issuer %q, received %.200q%s", issuers, received, hint)
}

// checkTimes returns the token's expiry, or the zero time if it has none.
func checkTimes(c claims, needsExpiry bool, now time.Time) (time.Time, error) {
	expiry, expires, err := c.time("exp")
	switch {
	case err != nil:
		return expiry, err
	case !expires && needsExpiry:
		return expiry, fail(malformed, "the token has no exp claim")
	case expires && now.After(expiry.Add(leeway)):
		return expiry, fail(expired, "the token expired at %s", expiry.UTC().Format(time.RFC3339))
	}
	for _, name := range [...]string{"nbf", "iat"} {
		start, present, err := c.time(name)
		if err != nil {
			return expiry, err
		}
		if present && now.Add(leeway).Before(start) {
			return expiry, fail(notYetValid, "the token's %s is %s, in the future", name, start.UTC().Format(time.RFC3339))
		}
	}
	return expiry, nil
}

func (v *tokenVerifier) checkValues(c claims) error {
	allows := func(name string, allowed []string) bool {
		return slices.ContainsFunc(c.texts(name), func(value string) bool { return slices.Contains(allowed, value) })
	}
	if name := v.config.AudienceClaim; !allows(name, v.config.Audiences) {
		return fail(wrongAudience, "expected the audience %q in claim %s, received %.200q", v.config.Audiences, name, c.texts(name))
	}
	for name, allowed := range v.config.Claims {
		if !allows(name, allowed) {
			return fail(wrongClaim, "expected one of %q in claim %s, received %.200q", allowed, name, c.texts(name))
		}
	}
	if c["cnf"] != nil { // RFC 7800
		return fail(wrongClaim, "the token is bound to a key (cnf), and proof of possession is not supported")
	}
	return nil
}
