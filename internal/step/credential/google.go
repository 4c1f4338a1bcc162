package credential

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"

	"github.com/caddya2a/caddy-a2a/agentauth"
	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
)

// Google is a source of Google's ID tokens, or with Scopes of its access tokens.
type Google struct {
	Audience string
	Scopes   []string
	// Account returns the JSON of a credentials file. If it is nil, the Application
	// Default Credentials are used.
	Account Secret
}

// Fetch implements [agentauth.Source]. It sets the library up anew, which would otherwise
// return the token that the agent has just refused.
func (g *Google) Fetch(ctx context.Context) (*agentauth.Credential, error) {
	source, err := g.source()
	if err != nil {
		return nil, err
	}
	token, err := source.Token(ctx)
	if err != nil {
		if _, hasNoProviderText := errors.AsType[*iamError](err); !hasNoProviderText {
			err = withoutProviderText(err)
		}
		return nil, fmt.Errorf("there is no token from Google: %w", err)
	}
	credential, err := bearer(token.Value, token.Expiry)
	if err == nil {
		// These choose the project that pays, or take the place of the credential.
		credential.Reserved = []string{"X-Goog-", "X-Serverless-Authorization"}
	}
	return credential, err
}

func (g *Google) source() (auth.TokenProvider, error) {
	var file []byte
	if g.Account != nil {
		account, err := g.Account()
		if err != nil {
			return nil, err
		}
		file = []byte(account)
	}
	if g.Audience != "" {
		return googleIDTokens(file, g.Audience)
	}
	return googleAccessTokens(file, g.Scopes...)
}

// silent is the logger for Google's library, whose debug log has the tokens.
var silent = slog.New(slog.DiscardHandler)

// googleAccessTokens uses a credentials file, or the Application Default Credentials if it is nil.
func googleAccessTokens(file []byte, scopes ...string) (*auth.Credentials, error) {
	return credentials.DetectDefault(&credentials.DetectOptions{Scopes: scopes, CredentialsJSON: file, Client: fetch.Default.HTTP(), Logger: silent})
}
