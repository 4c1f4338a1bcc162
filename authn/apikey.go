package authn

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"golang.org/x/net/http/httpguts"
)

const (
	defaultKeyHeader = "X-API-Key"
	hashPrefix       = "sha256:"
	minSafeKeyLength = 12
)

func isHash(text string) bool { return strings.HasPrefix(strings.ToLower(text), hashPrefix) }

// HashKey returns the form in which a key can be stored in place of the key.
func HashKey(key string) string {
	digest := sha256.Sum256([]byte(key))
	return hashPrefix + hex.EncodeToString(digest[:])
}

type apiKey struct {
	in, name string
	// keys are those in force, which a file may replace.
	keys     atomic.Pointer[keyTable]
	file     *keyFile // or nil
	warnings []string
	// successor, unless it is nil, is the scheme of a later config whose keys count in place of these.
	successor atomic.Pointer[apiKey]
}

// inForce returns the keys that count now.
func (s *apiKey) inForce() keyTable {
	keys := s.keys.Load() // first, as retire empties them only once there is a successor
	if successor := s.successor.Load(); successor != nil {
		return successor.inForce()
	}
	return *keys
}

// Retire frees the API keys of a config that has been replaced, which may be very many. Streams keep
// their config in memory, but go by the rules in force. A request that still comes to the replaced
// config is checked against the successor's keys.
func (r Rules) Retire(successor Rules) {
	for name, scheme := range r.Schemes {
		own, isKey := scheme.(*apiKey)
		if next, stillIs := successor.Schemes[name].(*apiKey); isKey && stillIs && next != own {
			own.retire(next)
		}
	}
}

func (s *apiKey) retire(successor *apiKey) {
	if s.file != nil {
		s.file.mu.Lock()
		defer s.file.mu.Unlock()
		s.file.fixed = nil
	}
	s.successor.CompareAndSwap(nil, successor)
	s.keys.Store(new(keyTable))
}

// NewAPIKey returns an API key scheme. It reads the key file.
func NewAPIKey(config APIKeyConfig) (Scheme, error) {
	s, fixed := &apiKey{in: config.In, name: config.Name}, keyTable{}
	if len(config.Keys) == 0 && config.File == "" {
		return nil, errors.New("it has no keys; add `key <caller> <secret>` or `keys_file <file>`")
	}
	for i, key := range config.Keys {
		if err := fixed.add(key); err != nil {
			// The error names the key by its number, since its caller may be a misplaced
			// secret.
			return nil, fmt.Errorf("key number %d: %w", i+1, err)
		}
		if !isHash(key.Secret) && len(key.Secret) < minSafeKeyLength {
			s.warnings = append(s.warnings, fmt.Sprintf("key number %d has fewer than %d characters, so it can be guessed; is a column or an environment variable missing? `caddy a2a apikey` makes a key", i+1, minSafeKeyLength))
		}
	}
	s.keys.Store(&fixed)
	if config.File == "" {
		return s, nil
	}
	s.file = &keyFile{apiKey: s, path: config.File, fixed: fixed}
	return s, s.file.loadFirst()
}

func (*apiKey) directive() string { return "api_key" }

func (s *apiKey) bind(declared *a2apb.SecurityScheme, scopes []string) (binding, error) {
	inCard := declared.GetApiKeySecurityScheme()
	published := &a2apb.APIKeySecurityScheme{
		Description: inCard.GetDescription(),
		Location:    cmp.Or(inCard.GetLocation(), s.in, inHeader),
		Name:        cmp.Or(inCard.GetName(), s.name, defaultKeyHeader),
	}
	at := placeOf(published.GetLocation(), published.GetName())
	if s.in != "" && placeOf(s.in, s.name) != at {
		return binding{}, fmt.Errorf("the card puts this key in %s %q; remove the `%s` line, or give the block another name and add a `require` line", at.in, published.GetName(), s.in)
	}
	if at.in != inQuery && !httpguts.ValidHeaderFieldName(at.name) {
		return binding{}, fmt.Errorf("%q is no valid %s name", at.name, at.in)
	}
	b := binding{verifier: s, place: at, authScheme: "ApiKey", warnings: s.warnings}
	b.published = &a2apb.SecurityScheme{Scheme: &a2apb.SecurityScheme_ApiKeySecurityScheme{ApiKeySecurityScheme: published}}
	if s.file != nil {
		b.verifier = s.file
	}
	if caller := s.inForce().callerWithSuspectScope(scopes); caller != "" {
		b.warnings = append(slices.Clip(b.warnings), fmt.Sprintf("a key of %q has a scope with \"=\" in it that no requirement asks for; if that is meant as an attribute, write not_after= or id=", caller))
	}
	// Refuse a key that equals a scope. If a line lacks its key, its first scope is read
	// as the key, and the card publishes that scope to everyone.
	for _, scope := range scopes {
		if granted, err := b.verify(nil, netip.Addr{}, scope); err == nil {
			return binding{}, fmt.Errorf("the key of %q is the name of a scope; its column, or its environment variable, may be missing", granted.subject)
		}
	}
	return b, nil
}

func placeOf(in, name string) place {
	if in == inHeader {
		name = http.CanonicalHeaderKey(name)
	}
	return place{in, name}
}

func (*apiKey) cost(string) int64 { return cheapCheckCost }

func (s *apiKey) verify(_ *http.Request, _ netip.Addr, key string) (*grant, error) {
	granted := s.inForce().find(sha256.Sum256([]byte(key)))
	if err := checkKey(granted, time.Now()); err != nil {
		return nil, err
	}
	return granted, nil
}

func (s *apiKey) recheck(earlier *grant) (*grant, error) {
	granted := s.inForce().find(earlier.secret)
	if granted == nil || granted.subject != earlier.subject {
		return nil, fail(unknownKey, "the API key has been removed")
	}
	return granted, checkKey(granted, time.Now())
}

// checkKey refuses a key that has expired, or is unknown, in which case granted is nil.
func checkKey(granted *grant, now time.Time) error {
	switch {
	case granted == nil:
		return fail(unknownKey, "the API key is none of those configured")
	case granted.notAfter.IsZero() || !now.After(granted.notAfter):
		return nil
	}
	label := ""
	if granted.keyID != "" {
		label = " " + granted.keyID
	}
	return fail(expired, "the API key%s of %q expired at %s", label, granted.subject, granted.notAfter.UTC().Format(time.RFC3339))
}

// nextExpiry returns the next time at which a key expires, or the zero time if none will.
func (s *apiKey) nextExpiry(now time.Time) (next time.Time) {
	for _, granted := range s.inForce() {
		if end := granted.notAfter; end.After(now) && (next.IsZero() || end.Before(next)) {
			next = end
		}
	}
	return next
}
