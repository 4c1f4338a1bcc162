// Package authn enforces an Agent Card's security schemes and requirements.
//
// A card says which credentials callers bring; it cannot hold the keys, users
// and audiences to check them against. Each [Scheme] supplies those. [Rules]
// joins the schemes with a card into a [Policy], and fails if anything the card
// would promise could not be enforced. The policy then turns each request into
// a [Caller] or a refusal.
//
// Schemes hold caches and may outlive the policies that use them. They run
// nothing in the background: [Policy.Maintain] drives their refreshes.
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
	// bind joins the scheme with the card's declaration, which may be empty,
	// and returns what to publish. Scopes are those that the rules ask of it.
	bind(declared *a2apb.SecurityScheme, scopes []string) (binding, error)
	// directive is the scheme's name in the Caddyfile.
	directive() string
	// recheck returns an error if a credential that a scheme of this name has accepted
	// earlier, perhaps under another config, has been withdrawn since.
	recheck(earlier *grant) error
}

// binding is a scheme as one card has it.
type binding struct {
	verifier
	published *a2apb.SecurityScheme
	place     place
	// authScheme is the HTTP authentication scheme in a challenge. For the
	// Authorization header it also precedes the credential.
	authScheme string
	prefixed   bool
	// rank orders the identities of a caller with several: the lowest names
	// the caller most closely.
	rank     int
	warnings []string
}

type verifier interface {
	verify(r *http.Request, client netip.Addr, credential string) (*grant, error)
	// cost is what a wrong credential takes from its address's allowance, or 0
	// if it can neither be guessed nor cause work elsewhere.
	cost(credential string) int64
}

// maintained is a verifier with state that goes stale.
type maintained interface {
	// maintain starts what is due, and returns a fault not yet reported.
	maintain(now time.Time, force bool) error
	health() Health
}

// grant is what one credential proves.
type grant struct {
	issuer, subject string
	scopes          []string
	// spellings are all names of the issuer, the token's own first. It is empty
	// if the issuer has only one.
	spellings []string
	// namespace keeps the subject apart from equal ones of another origin. It is
	// usually empty.
	namespace string
	// certificate is the SHA-256 of the certificate that a token is bound to, or nil.
	certificate []byte
	// introspected is the provider's response about a token, as JSON. It is nil for a
	// JWT that was verified here, which holds its claims itself.
	introspected []byte

	// secret is the SHA-256 of an API key, or of a password's hash.
	secret [sha256.Size]byte
	// keyID and notAfter are those of an API key.
	keyID    string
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
	// charged marks an undecided check that the credential itself has made fail.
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

// errContradiction reports a block of another type than the card's scheme.
func errContradiction(declared *a2apb.SecurityScheme) error {
	if directive := Directive(declared); directive != "" {
		return fmt.Errorf("the card declares this scheme for a block of type %s; change the block's type, or give it another name and add a `require` line", directive)
	}
	return fmt.Errorf("the card declares it as HTTP %q, which cannot be enforced; give the block another name and add a `require` line", declared.GetHttpAuthSecurityScheme().GetScheme())
}
