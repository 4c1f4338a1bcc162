package authn

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
)

// leeway is the clock skew that is allowed when a token's times are checked.
const leeway = 30 * time.Second

// claims is a token's payload, or an introspection response.
type claims map[string]any

// parseClaims returns nil unless payload is a JSON object without duplicate names.
func parseClaims(payload []byte) (c claims) {
	if json.Unmarshal(payload, &c) != nil {
		return nil
	}
	return c
}

// find returns a claim's value, or nil. Dots in the name lead into nested objects. A
// claim whose own name has dots, as a URL does, is found too.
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
			if -1<<53 < v && v < 1<<53 { // beyond this range, two ids could round to the same float64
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

// checkValues applies `audience` and the `claim` lines.
func (c *TokenConfig) checkValues(token claims) error {
	allows := func(name string, allowed []string) bool {
		return slices.ContainsFunc(token.texts(name), func(value string) bool { return slices.Contains(allowed, value) })
	}
	if name := c.AudienceClaim; !allows(name, c.Audiences) {
		return fail(wrongAudience, "expected the audience %q in claim %s, received %.200q", c.Audiences, name, token.texts(name))
	}
	for name, allowed := range c.Claims {
		if !allows(name, allowed) {
			return fail(wrongClaim, "expected one of %q in claim %s, received %.200q", allowed, name, token.texts(name))
		}
	}
	return nil
}
