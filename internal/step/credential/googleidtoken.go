package credential

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
	"cloud.google.com/go/auth/credentials/idtoken"

	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
)

// This file gets Google's ID tokens. Some credentials get them from the IAM Credentials API,
// and the gateway makes that call itself: given an HTTP client, the library's package idtoken
// calls IAM without credentials. It also ignores a file's delegates, and its address of IAM.

const (
	cloudPlatformScope   = "https://www.googleapis.com/auth/cloud-platform"
	defaultUniverse      = "googleapis.com"
	serviceAccountPrefix = "projects/-/serviceAccounts/"
	impersonationURLKey  = "service_account_impersonation_url"
)

var (
	errNoServiceAccount = errors.New("these Google credentials name no service account, and only a service account can get an ID token for `audience`; " +
		"make the file with `gcloud iam workload-identity-pools create-cred-config --service-account <email>` or `gcloud auth application-default login --impersonate-service-account <email>`, " +
		"or write `scopes` for an access token")
	errImpersonationURL = errors.New("the " + impersonationURLKey + " of the Google credentials must be an HTTPS URL that ends in :generateAccessToken")
	errMalformedGoogle  = errors.New("the Google credentials are malformed; use the JSON file that Google has made")
)

// googleFile has the members of a credentials file that decide how to get an ID token.
type googleFile struct {
	Type             credentials.CredType `json:"type"`
	ImpersonationURL string               `json:"service_account_impersonation_url"`
	Source           json.RawMessage      `json:"source_credentials"`
	Delegates        []string             `json:"delegates"`
	ClientEmail      string               `json:"client_email"`
	Universe         string               `json:"universe_domain"`
}

// googleIDTokens uses a credentials file, or the Application Default Credentials if it is nil.
func googleIDTokens(file []byte, audience string) (auth.TokenProvider, error) {
	found, err := googleAccessTokens(file, cloudPlatformScope)
	if err != nil {
		return nil, err
	}
	var account googleFile // stays empty for the metadata server, which has no file
	if found.JSON() != nil && json.Unmarshal(found.JSON(), &account) != nil {
		return nil, errMalformedGoogle
	}

	switch account.Type {
	case credentials.ExternalAccount:
		// Without the URL, the file yields the token of the STS exchange, which IAM takes.
		federated, err := withoutMember(found.JSON(), impersonationURLKey)
		if err != nil {
			return nil, err
		}
		return account.impersonatedBy(federated, audience)
	case credentials.ImpersonatedServiceAccount:
		return account.impersonatedBy(account.Source, audience)
	case credentials.ServiceAccount:
		// Only the default universe has a token endpoint that takes a service account's key.
		if account.Universe != "" && account.Universe != defaultUniverse {
			address := "https://iamcredentials." + account.Universe + "/v1/" + serviceAccountPrefix + account.ClientEmail + ":generateIdToken"
			return &iamIDTokens{caller: found, address: address, audience: audience}, nil
		}
	}
	// On Google Cloud, the library prefers the metadata server to the file of a gcloud login.
	tokens, err := idtoken.NewCredentials(&idtoken.Options{Audience: audience, CredentialsJSON: file, Client: fetch.Default.HTTP(), Logger: silent})
	if err != nil && (account.Type == credentials.AuthorizedUser || account.Type == credentials.ExternalAccountAuthorizedUser) {
		return nil, errNoServiceAccount
	}
	return tokens, err
}

func withoutMember(object []byte, name string) ([]byte, error) {
	var members map[string]json.RawMessage
	if json.Unmarshal(object, &members) != nil {
		return nil, errMalformedGoogle
	}
	delete(members, name)
	return json.Marshal(members)
}

// impersonatedBy returns the ID tokens of the service account that the file names, for which
// the credentials in callerFile ask.
func (f googleFile) impersonatedBy(callerFile []byte, audience string) (auth.TokenProvider, error) {
	if f.ImpersonationURL == "" {
		return nil, errNoServiceAccount
	}
	serviceAccount, found := strings.CutSuffix(f.ImpersonationURL, ":generateAccessToken")
	if !found || fetch.RequireHTTPS(serviceAccount) != nil {
		return nil, errImpersonationURL
	}
	caller, err := googleAccessTokens(callerFile, cloudPlatformScope)
	if err != nil {
		return nil, err
	}
	tokens := &iamIDTokens{caller: caller, address: serviceAccount + ":generateIdToken", audience: audience}
	for _, delegate := range f.Delegates {
		tokens.delegates = append(tokens.delegates, serviceAccountPrefix+strings.TrimPrefix(delegate, serviceAccountPrefix))
	}
	return tokens, nil
}

// iamIDTokens gets a service account's ID tokens with the method generateIdToken of the IAM
// Credentials API.
type iamIDTokens struct {
	// caller has the access tokens with which IAM is called.
	caller    auth.TokenProvider
	address   string
	audience  string
	delegates []string
}

// iamTokenLifetime is that of every ID token from IAM.
const iamTokenLifetime = time.Hour

// Token implements [auth.TokenProvider].
func (i *iamIDTokens) Token(ctx context.Context) (*auth.Token, error) {
	access, err := i.caller.Token(ctx)
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(struct {
		Audience     string   `json:"audience"`
		IncludeEmail bool     `json:"includeEmail"`
		Delegates    []string `json:"delegates,omitempty"`
	}{i.audience, true, i.delegates})
	if err != nil {
		return nil, err
	}
	header := http.Header{"Authorization": {"Bearer " + access.Value}, "Content-Type": {"application/json"}}
	expiry := time.Now().Add(iamTokenLifetime)
	response, err := fetch.Default.Do(ctx, i.address, header, body)
	if err != nil {
		return nil, err
	}
	var issued struct {
		Token string `json:"token"`
	}
	if json.Unmarshal(response.Body, &issued) != nil || response.Status != http.StatusOK || issued.Token == "" {
		return nil, &iamError{response.Status}
	}
	return &auth.Token{Value: issued.Token, Expiry: expiry}, nil
}

// iamError is a response of IAM that has no token. It holds none of the response's text.
type iamError struct {
	status int
}

func (e *iamError) Error() string {
	text := fmt.Sprintf("IAM answered %d and gave no ID token", e.status)
	if e.status == http.StatusForbidden {
		text += "; the gateway's identity needs the permission iam.serviceAccounts.getOpenIdToken on the service account, and the IAM Credentials API must be enabled"
	}
	return text
}
