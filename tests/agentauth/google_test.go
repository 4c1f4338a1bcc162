package agentauth

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// These tests get ID tokens with each type of Google's credentials files. Every host in them
// is a fake on loopback.

const (
	googleAudience = "https://backend.example.com"
	googleAccount  = "/v1/projects/-/serviceAccounts/gateway@demo.test"
	googleDelegate = "projects/-/serviceAccounts/middle@demo.test"

	workloadToken     = "the-workloads-token"
	googleAccessToken = "the-callers-access-token"
	googleIDToken     = "the-id-token"
)

// fakeGoogle has STS, IAM, and the token endpoint for a service account's key.
type fakeGoogle struct {
	t *testing.T
	// key is the credentials file of a service account, for which keyEndpoint issues tokens.
	key         Fields
	keyEndpoint http.HandlerFunc
	// iamRefuses has IAM answer 403, and quote the request's token.
	iamRefuses bool

	requests  atomic.Int64
	delegates atomic.Value // of the last call to IAM
}

func newFakeGoogle(t *testing.T) *fakeGoogle {
	variable, endpoint := serviceAccount(t, "scope", "https://www.googleapis.com/auth/cloud-platform", Fields{"access_token": googleAccessToken, "expires_in": 3599})
	_, file, _ := strings.Cut(variable, "=")
	return &fakeGoogle{t: t, key: *Parse[Fields](t, []byte(Read(t, file))), keyEndpoint: endpoint}
}

func (g *fakeGoogle) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	g.requests.Add(1)
	switch r.Host {
	case "sts.google.test":
		issues("https://sts.google.test/v1/token", func(r *http.Request) Fields {
			if r.PostFormValue("subject_token") != workloadToken || r.PostFormValue("scope") != "https://www.googleapis.com/auth/cloud-platform" {
				return nil
			}
			return Fields{"access_token": googleAccessToken, "token_type": "Bearer", "expires_in": 3599}
		})(w, r)
	case "iamcredentials.google.test", "iamcredentials.universe.test":
		g.serveIAM(w, r)
	default:
		g.keyEndpoint(w, r)
	}
}

func (g *fakeGoogle) serveIAM(w http.ResponseWriter, r *http.Request) {
	var asked struct {
		Audience     string
		IncludeEmail bool
		Delegates    []string
	}
	err := json.NewDecoder(r.Body).Decode(&asked)
	g.delegates.Store(strings.Join(asked.Delegates, " "))
	token := r.Header.Get("Authorization")
	// In another universe, a service account's access token is a JWT that it has signed itself.
	authenticated := token == "Bearer "+googleAccessToken || r.Host == "iamcredentials.universe.test" && strings.HasPrefix(token, "Bearer ey")
	switch {
	case !authenticated:
		w.WriteHeader(http.StatusUnauthorized)
	case g.iamRefuses:
		http.Error(w, ToJSON(Fields{"error": Fields{"message": token}}), http.StatusForbidden)
	case err != nil || r.URL.Path != googleAccount+":generateIdToken" || asked.Audience != googleAudience || !asked.IncludeEmail:
		w.WriteHeader(http.StatusBadRequest)
	default:
		_, _ = io.WriteString(w, ToJSON(Fields{"token": googleIDToken}))
	}
}

// federated returns an external_account file that names no service account.
func (g *fakeGoogle) federated() Fields {
	return Fields{
		"type": "external_account", "audience": "a-pool", "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
		"token_url": "https://sts.google.test/v1/token", "credential_source": Fields{"file": WriteFile(g.t, workloadToken)},
	}
}

// impersonating adds the URL of the gateway's service account to a file.
func impersonating(file Fields) Fields {
	return withMember(file, "service_account_impersonation_url", "https://iamcredentials.google.test"+googleAccount+":generateAccessToken")
}

func withMember(file Fields, name string, value any) Fields {
	changed := maps.Clone(file)
	changed[name] = value
	return changed
}

// The places where the gateway can find a credentials file.
const (
	inOption   = "credentials_file"
	inVariable = "GOOGLE_APPLICATION_CREDENTIALS"
	inHome     = "gcloud's directory"
)

// gateway starts a gateway that has a credentials file in one place, before an agent that
// takes only the ID token.
func (g *fakeGoogle) gateway(t *testing.T, file Fields, place string) (*Caddy, *Agent) {
	a, c, option := GoAgent(t), LogsEverything(t), ""
	a.Demand(HasHeader("Authorization", "Bearer "+googleIDToken))
	Impersonate(t, c, g.ServeHTTP)
	switch place {
	case inOption:
		option = "credentials_file " + WriteFile(t, ToJSON(file))
	case inVariable:
		c.Env = append(c.Env, inVariable+"="+WriteFile(t, ToJSON(file)))
	case inHome:
		directory := filepath.Join(c.Home, ".config", "gcloud")
		Must(t, os.MkdirAll(directory, 0o700))
		testkit.Replace(t, filepath.Join(directory, "application_default_credentials.json"), ToJSON(file))
	}
	return c.Start(Site(a.Address, "card "+WriteFile(t, a.CardWith(nil))+Partners+"agent_auth google {\naudience "+googleAudience+"\n"+option+"\n}")), a
}

func TestGoogleIDTokensFromIAM(t *testing.T) {
	t.Parallel()
	g := newFakeGoogle(t)
	byKey := impersonating(Fields{"type": "impersonated_service_account", "source_credentials": g.key})
	for _, test := range []struct {
		name, place string
		file        Fields
		delegates   string
	}{
		{"external_account", inOption, impersonating(g.federated()), ""},
		{"external_account", inVariable, impersonating(g.federated()), ""},
		{"external_account", inHome, impersonating(g.federated()), ""},
		{"impersonated by a key", inHome, byKey, ""},
		{"impersonated by an external account", inVariable, withMember(byKey, "source_credentials", g.federated()), ""},
		{"impersonated through delegates", inOption, withMember(byKey, "delegates", Words("middle@demo.test", googleDelegate)), googleDelegate + " " + googleDelegate},
		{"a key of another universe", inOption, withMember(g.key, "universe_domain", "universe.test"), ""},
	} {
		t.Run(test.name+" in "+test.place, func(t *testing.T) {
			c, _ := g.gateway(t, test.file, test.place)
			c.Send().Expect(t, 200, "COMPLETED")
			before := g.requests.Load()
			c.Send().Expect(t, 200, "COMPLETED")
			if g.requests.Load() != before {
				t.Error("the token was not kept for the next call")
			}
			if got := g.delegates.Load(); got != test.delegates {
				t.Errorf("IAM got the delegates %q", got)
			}
			c.ExpectNotLogged(workloadToken, googleAccessToken, googleIDToken)
		})
	}
}

func TestGoogleCredentialsThatGetNoIDToken(t *testing.T) {
	t.Parallel()
	g := newFakeGoogle(t)
	g.iamRefuses = true
	user := Fields{"type": "authorized_user", "client_id": "gcloud", "client_secret": "s", "refresh_token": "the-refresh-token"}
	for _, test := range []struct {
		name, place string
		file        Fields
		want        string
	}{
		{"no service account", inOption, g.federated(), "create-cred-config --service-account"},
		{"no service account", inVariable, g.federated(), "create-cred-config --service-account"},
		{"a user", inOption, user, "--impersonate-service-account"},
		{"a URL of something else", inOption, withMember(g.federated(), "service_account_impersonation_url", "https://iamcredentials.google.test/"), "ends in :generateAccessToken"},
		{"refused by STS", inOption, withMember(impersonating(g.federated()), "token_url", "https://sts.google.test/v0"), "(401, invalid_client)"},
		{"refused by IAM", inOption, impersonating(g.federated()), "IAM answered 403 and gave no ID token; the gateway's identity needs the permission"},
	} {
		t.Run(test.name+" in "+test.place, func(t *testing.T) {
			c, a := g.gateway(t, test.file, test.place)
			a.Untouched(t, func() { c.Send().Expect(t, 503) })
			c.AwaitLog("event=agent_auth_failed", "error~"+test.want)
			c.ExpectNotLogged(workloadToken, googleAccessToken, "the-refresh-token")
		})
	}
}
