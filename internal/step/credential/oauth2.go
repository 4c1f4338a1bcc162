package credential

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/caddya2a/caddy-a2a/agentauth"
	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
)

// OAuth2 is a source of tokens by the client credentials grant (RFC 6749 §4.4).
type OAuth2 struct {
	Client   *fetch.Client
	TokenURL string
	ClientID string
	// One of Secret and Assertion is set. The assertion is a JWT (RFC 7523 §2.2).
	Secret, Assertion Secret
	// Style is where the secret goes. By default that is found out.
	Style                        oauth2.AuthStyle
	Scopes, Audiences, Resources []string

	// takesBody says that the provider has accepted the secret in the body.
	takesBody atomic.Bool
}

// Fetch implements [agentauth.Source].
func (o *OAuth2) Fetch(ctx context.Context) (*agentauth.Credential, error) { return o.grant(ctx, nil) }

// grant asks for a token. The parameters may name another grant_type.
func (o *OAuth2) grant(ctx context.Context, params url.Values) (*agentauth.Credential, error) {
	config := clientcredentials.Config{
		TokenURL: o.TokenURL, ClientID: o.ClientID, Scopes: o.Scopes, AuthStyle: o.Style,
		EndpointParams: url.Values{"audience": o.Audiences, "resource": o.Resources},
	}
	maps.Copy(config.EndpointParams, params)
	if o.Assertion != nil {
		assertion, err := o.Assertion()
		if err != nil {
			return nil, err
		}
		config.AuthStyle = oauth2.AuthStyleInParams
		config.EndpointParams.Set("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer")
		config.EndpointParams.Set("client_assertion", assertion)
	} else {
		var err error
		config.ClientSecret, err = o.Secret()
		if err != nil {
			return nil, err
		}
	}

	token, err := o.token(context.WithValue(ctx, oauth2.HTTPClient, o.Client.HTTP()), &config)
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		err = fmt.Errorf("%w (%s)", fetch.StatusError(o.TokenURL, refusal.Response.StatusCode), codesIn(string(refusal.Body)))
		if isExchange := params != nil; isExchange {
			err = o.explainExchange(err, refusal)
		}
		return nil, err
	} else if err == nil && token.Type() != "Bearer" {
		err = fmt.Errorf("the token_type is %.20q, and not Bearer", token.TokenType)
	}
	if err != nil {
		return nil, fetch.CallError(o.TokenURL, err)
	}
	return bearer(token.AccessToken, token.Expiry)
}

// token tries the secret in the header, and if the provider does not know the client by
// that, in the body. The library's own detection would try twice after any failure, and
// report the second, which says nothing about the cause.
func (o *OAuth2) token(ctx context.Context, config *clientcredentials.Config) (*oauth2.Token, error) {
	ask := func(style oauth2.AuthStyle) (*oauth2.Token, error) {
		config.AuthStyle = style
		return config.Token(ctx)
	}
	switch {
	case config.AuthStyle != oauth2.AuthStyleAutoDetect:
		return ask(config.AuthStyle)
	case o.takesBody.Load():
		return ask(oauth2.AuthStyleInParams)
	}
	token, err := ask(oauth2.AuthStyleInHeader)
	if refusal, refused := errors.AsType[*oauth2.RetrieveError](err); refused && mayBeAboutClient(refusal) {
		token, second := ask(oauth2.AuthStyleInParams)
		// A refusal of something else than the client shows as well that the client is known.
		if refusal, refused := errors.AsType[*oauth2.RetrieveError](second); second == nil || refused && asksForLogin(refusal) {
			o.takesBody.Store(true)
			return token, second
		}
	}
	return token, err
}

func mayBeAboutClient(refusal *oauth2.RetrieveError) bool {
	status, code := refusal.Response.StatusCode, refusal.ErrorCode
	return status == http.StatusUnauthorized || code == "invalid_client" ||
		(code == "" || code == "invalid_request") && (status == http.StatusBadRequest || status == http.StatusForbidden)
}

// TokenExchange is a source of tokens that stand for single callers (RFC 8693).
type TokenExchange struct {
	*OAuth2
	// SubjectTokenType is what the provider is told that callers' tokens are.
	SubjectTokenType string
	// OnBehalfOf uses Entra ID's grant for the same purpose.
	OnBehalfOf bool
}

// Exchange implements [agentauth.Exchanger].
func (e TokenExchange) Exchange(ctx context.Context, callerToken string) (*agentauth.Credential, error) {
	if e.OnBehalfOf {
		return e.grant(ctx, url.Values{
			"grant_type": {"urn:ietf:params:oauth:grant-type:jwt-bearer"}, "assertion": {callerToken}, "requested_token_use": {"on_behalf_of"},
		})
	}
	return e.grant(ctx, url.Values{
		"grant_type": {"urn:ietf:params:oauth:grant-type:token-exchange"}, "subject_token": {callerToken},
		"subject_token_type": {cmp.Or(e.SubjectTokenType, "urn:ietf:params:oauth:token-type:access_token")},
	})
}

// maxClaimsSize limits the claims that go into a challenge.
const maxClaimsSize = 4 << 10

// loginRequiredError says that the provider exchanges a caller's token only after the user
// has logged in again, such as with a second factor.
type loginRequiredError struct {
	error
	// claims is the JSON that the client has to pass to the provider. It may be empty.
	claims           string
	authorizationURL string
}

// claimsOf returns the claims that Entra ID asks for in a refusal, or "".
func claimsOf(refusal *oauth2.RetrieveError) string {
	var body struct {
		Claims string `json:"claims"`
	}
	if json.Unmarshal(refusal.Body, &body) != nil || len(body.Claims) > maxClaimsSize {
		return ""
	}
	return body.Claims
}

// asksForLogin also knows the refusals in which Entra ID says invalid_grant, and adds claims.
func asksForLogin(refusal *oauth2.RetrieveError) bool {
	return refusal.ErrorCode == "interaction_required" || refusal.ErrorCode == "invalid_grant" && claimsOf(refusal) != ""
}

// explainExchange returns err, as a [loginRequiredError] if the refusal is one.
func (o *OAuth2) explainExchange(err error, refusal *oauth2.RetrieveError) error {
	if !asksForLogin(refusal) {
		return err
	}
	login := &loginRequiredError{error: err, claims: claimsOf(refusal)}
	if base, isEntras := strings.CutSuffix(o.TokenURL, "/oauth2/v2.0/token"); isEntras {
		login.authorizationURL = fetch.Redact(base + "/oauth2/v2.0/authorize")
	}
	return login
}
