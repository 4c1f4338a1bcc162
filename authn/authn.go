// Package authn enforces an Agent Card's security schemes and requirements. It is for a
// gateway that authenticates callers on behalf of an agent.
//
// A card says which credentials callers must present, but it cannot hold the keys, users
// and audiences to check them against. The operator supplies those, in one [Scheme] for
// each of the card's schemes. [Rules] joins the schemes with a card into a [Policy], and
// fails if the card would promise anything that cannot be enforced. The policy then turns
// each request into a [Caller] or a refusal.
//
// Schemes hold caches and may outlive the policies that use them. They run nothing in the
// background: [Policy.Maintain] drives their refreshes.
package authn

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
)

// Scheme is the operator's half of a security scheme. The constructors are
// [NewAPIKey], [NewBasic], [NewToken] and [NewMTLS].
type Scheme interface {
	// bind joins the scheme with the card's declaration of it, which may be empty. The
	// result says how to verify credentials and what to publish. The scopes are all those
	// that the rules ask of this scheme.
	bind(declared *a2apb.SecurityScheme, scopes []string) (binding, error)
	// directive is the scheme's name in the Caddyfile.
	directive() string
	// recheck returns what a credential grants now, which a scheme of this name has accepted
	// earlier, perhaps under another config. It fails if that has been withdrawn since.
	recheck(earlier *grant) (*grant, error)
}

// binding is a scheme joined with its declaration in one card.
type binding struct {
	// name is the one that the scheme has in the card.
	name string
	verifier
	published *a2apb.SecurityScheme
	place     place
	// authScheme is the HTTP authentication scheme that challenges name.
	authScheme string
	// scopePrefix precedes a scope when a client asks the provider for it.
	scopePrefix scopePrefix
	warnings    []string
}

// closestFirst orders the values of authScheme by how closely their credentials name a
// caller. That decides which scheme names one who has presented several.
var closestFirst = []string{bearerScheme, "Basic", "ApiKey", "MutualTLS"}

// verifier checks the credentials of one scheme.
type verifier interface {
	verify(r *http.Request, client netip.Addr, credential string) (*grant, error)
	// cost returns how many points a wrong credential takes from the client address's
	// allowance in the [Throttle]. It is 0 for a credential that can neither be guessed
	// nor cause a request to a provider.
	cost(credential string) int64
}

// maintained is a verifier with state that has to be refreshed, such as a key set or a
// key file.
type maintained interface {
	// maintain starts the refreshes that are due, and returns any error that it has not
	// returned before.
	maintain(now time.Time, force bool) error
	health() Health
}

// grant is what one credential proves.
type grant struct {
	issuer, subject string
	scopes          []string
	// spellings holds every name of the issuer, starting with the usual one. It is
	// empty if the issuer has only one name.
	spellings []string
	// namespace distinguishes the subject from an equal one that has another origin, such
	// as a username from a sub. It is usually empty.
	namespace string
	// certificate is the SHA-256 of the certificate that a token is bound to, or nil.
	certificate []byte
	// introspected is the provider's introspection response, as JSON. It is nil for a JWT
	// that was verified locally, whose claims are in the token itself.
	introspected []byte

	// secret is the SHA-256 of an API key, or of a password's hash.
	secret [sha256.Size]byte
	// keyID is that of an API key.
	keyID string
	// notAfter, unless it is zero, is when an API key or a client certificate expires.
	notAfter time.Time
}

// Health is the state of a scheme's identity provider or key file.
type Health struct {
	OK          bool      `json:"ok"`
	RefreshedAt time.Time `json:"refreshed_at,omitzero"`
	KeyIDs      []string  `json:"key_ids,omitempty"`
	Error       string    `json:"error,omitempty"`
}

// failure is why a credential was not accepted. It never holds the credential.
type failure struct {
	kind   string
	detail string
	// charged marks an undecided check whose failure was caused by the credential itself.
	// It counts against the client's address as a wrong credential does.
	charged bool
}

// The kinds of failure. They are metric labels, so they are a fixed set.
const (
	missing           = "missing"
	malformed         = "malformed"
	unknownKey        = "unknown_key"
	badPassword       = "bad_password"
	badSignature      = "bad_signature"
	expired           = "expired"
	notYetValid       = "not_yet_valid"
	wrongIssuer       = "wrong_issuer"
	wrongAudience     = "wrong_audience"
	wrongClaim        = "wrong_claim"
	inactive          = "inactive"
	badCertificate    = "bad_certificate"
	insufficientScope = "insufficient_scope"
	throttled         = "throttled"
	undecided         = "undecided"
)

func fail(kind, format string, args ...any) error {
	return &failure{kind: kind, detail: fmt.Sprintf(format, args...)}
}

func (f *failure) Error() string { return f.detail }

// FailureKind returns one word for why a policy refused a request, such as
// "expired" or "wrong_audience", or "" for any other error.
func FailureKind(err error) string {
	if f, ok := errors.AsType[*failure](err); ok {
		return f.kind
	}
	return ""
}

// errContradiction returns the error for a scheme block whose type differs from that of
// the card's scheme with the same name.
func errContradiction(declared *a2apb.SecurityScheme) error {
	if directive := Directive(declared); directive != "" {
		return fmt.Errorf("the card declares this scheme for a block of type %s; change the block's type, or give it another name and add a `require` line", directive)
	}
	return fmt.Errorf("the card declares it as HTTP %q, which cannot be enforced; give the block another name and add a `require` line", declared.GetHttpAuthSecurityScheme().GetScheme())
}
