// Package issuer knows the names of token issuers: which of them mean the same
// issuer, and where an issuer publishes its metadata. Package authn needs it to
// tie keys to their issuer, and to give each account one identity.
package issuer

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
)

// TenantTemplate stands for the tenant in the issuer that Entra ID's
// multi-tenant endpoints publish.
const TenantTemplate = "{tenantid}"

// These issuers give a token for any audience to anyone in the world.
const (
	google        = "https://accounts.google.com"
	githubActions = "https://token.actions.githubusercontent.com"
)

// Entra ID names a tenant differently in version 1 and version 2 tokens.
var entra = regexp.MustCompile(`^https://(?:sts\.windows\.net/([^/]+)/|login\.microsoftonline\.com/([^/]+)/v2\.0)$`)

// Spellings returns every name of an issuer, with the usual one first. Google
// and Entra ID each have two. Any other issuer has two if it is listed both with
// and without its URL scheme.
func Spellings(name string, listed []string) []string {
	if match := entra.FindStringSubmatch(name); match != nil {
		tenant := match[1] + match[2]
		return []string{"https://login.microsoftonline.com/" + tenant + "/v2.0", "https://sts.windows.net/" + tenant + "/"}
	}
	listed = Accepted(listed)
	for _, full := range listed {
		if _, bare, ok := strings.Cut(full, "://"); ok && (name == full || name == bare) && slices.Contains(listed, bare) {
			return []string{full, bare}
		}
	}
	return []string{name}
}

// Accepted returns the values that a token's iss may have if these issuers are
// listed. Google uses either of its names as it likes, so one implies the other.
func Accepted(listed []string) []string {
	bare := strings.TrimPrefix(google, "https://")
	switch full, short := slices.Contains(listed, google), slices.Contains(listed, bare); {
	case full && !short:
		return append(slices.Clone(listed), bare)
	case short && !full:
		return append(slices.Clone(listed), google)
	}
	return listed
}

// Among reports whether name means one of the listed issuers, in any spelling.
// [TenantTemplate], on either side, stands for any tenant.
func Among(name string, listed []string) bool {
	name = Spellings(name, listed)[0]
	return slices.ContainsFunc(listed, func(other string) bool {
		other = Spellings(other, listed)[0]
		return name == other || fits(name, other) || fits(other, name)
	})
}

func fits(name, template string) bool {
	before, after, isTemplate := strings.Cut(template, TenantTemplate)
	tenant, starts := strings.CutPrefix(name, before)
	tenant, ends := strings.CutSuffix(tenant, after)
	return isTemplate && starts && ends && !strings.Contains(tenant, "/")
}

// IsEntra reports whether name is that of an Entra ID tenant.
func IsEntra(name string) bool { return entra.MatchString(name) }

// ServesEveryone reports whether strangers can get the issuer's tokens for an
// audience of their choice.
func ServesEveryone(name string) bool { return Among(name, []string{google, githubActions}) }

// MetadataURLs returns where an issuer may publish its metadata: first by OpenID
// Connect Discovery §4, and then by RFC 8414 §3.1. A name that is no URL, or is a
// template, has none.
func MetadataURLs(name string) []string {
	u, err := url.Parse(name)
	if err != nil || !fetch.IsURL(name) || strings.Contains(name, TenantTemplate) {
		return nil
	}
	const openID = "/.well-known/openid-configuration"
	if match := entra.FindStringSubmatch(name); match != nil && match[1] != "" {
		// Entra ID documents the metadata for version 1 tokens at its other host.
		return []string{"https://login.microsoftonline.com/" + match[1] + openID}
	}
	return []string{
		strings.TrimSuffix(name, "/") + openID,
		u.Scheme + "://" + u.Host + "/.well-known/oauth-authorization-server" + strings.TrimSuffix(u.EscapedPath(), "/"),
	}
}

// NotificationTokenType is the typ of the tokens with which a gateway signs push notifications.
const NotificationTokenType = "a2a-notification+jwt"

// IdentityTokenType is the typ of the tokens in which a gateway says who calls its agent.
const IdentityTokenType = "a2a-identity+jwt" //nolint:gosec // a name
