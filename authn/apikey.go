package authn

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"golang.org/x/net/http/httpguts"
)

// APIKeyConfig configures an API key scheme.
type APIKeyConfig struct {
	// In is "header", "query" or "cookie", and Name the name there. If empty,
	// the card decides, or else the key is in the header X-API-Key.
	In, Name string
	Keys     []Key
	// File holds more keys, one on each line: caller, secret, scopes.
	File string
}

// Key is one caller's API key.
type Key struct {
	Caller string
	// Secret is the key itself, or what [HashKey] returns for it.
	Secret string
	Scopes []string
}

const (
	hashPrefix     = "sha256:"
	soundKeyLength = 12
)

func isHash(text string) bool { return strings.HasPrefix(strings.ToLower(text), hashPrefix) }

// HashKey returns the form in which a key can be stored in place of the key.
func HashKey(key string) string {
	digest := sha256.Sum256([]byte(key))
	return hashPrefix + hex.EncodeToString(digest[:])
}

type apiKey struct {
	in, name string
	keys     keyTable
	file     *keyFile // or nil
	warnings []string
}

// NewAPIKey returns an API key scheme. It reads the key file.
func NewAPIKey(config APIKeyConfig) (Scheme, error) {
	s := &apiKey{in: config.In, name: config.Name, keys: keyTable{}}
	if len(config.Keys) == 0 && config.File == "" {
		return nil, errors.New("it has no keys; add `key <caller> <secret>` or `keys_file <file>`")
	}
	for i, key := range config.Keys {
		if err := s.keys.add(key); err != nil {
			return nil, fmt.Errorf("key number %d: %w", i+1, err) // its caller may be a misplaced secret
		}
		if !isHash(key.Secret) && len(key.Secret) < soundKeyLength {
			s.warnings = append(s.warnings, fmt.Sprintf("key number %d has fewer than %d characters, so it can be guessed; is a column or an environment variable missing? `caddy a2a apikey` makes a key", i+1, soundKeyLength))
		}
	}
	if config.File == "" {
		return s, nil
	}
	s.file = &keyFile{path: config.File, fixed: s.keys}
	return s, s.file.load()
}

func (*apiKey) directive() string { return "api_key" }

func (s *apiKey) bind(declared *a2apb.SecurityScheme, scopes []string) (binding, error) {
	own := declared.GetApiKeySecurityScheme()
	published := &a2apb.APIKeySecurityScheme{
		Description: own.GetDescription(),
		Location:    cmp.Or(own.GetLocation(), s.in, inHeader),
		Name:        cmp.Or(own.GetName(), s.name, "X-API-Key"),
	}
	at := placeOf(published.GetLocation(), published.GetName())
	if s.in != "" && placeOf(s.in, s.name) != at {
		return binding{}, fmt.Errorf("the card puts this key in %s %q; remove the `%s` line, or give the block another name and add a `require` line", at.in, published.GetName(), s.in)
	}
	if at.in != inQuery && !httpguts.ValidHeaderFieldName(at.name) {
		return binding{}, fmt.Errorf("%q is no valid %s name", at.name, at.in)
	}
	b := binding{verifier: s, place: at, authScheme: "ApiKey", rank: 2, warnings: s.warnings}
	b.published = &a2apb.SecurityScheme{Scheme: &a2apb.SecurityScheme_ApiKeySecurityScheme{ApiKeySecurityScheme: published}}
	if s.file != nil {
		b.verifier = s.file
	}
	// The card publishes these, and a line that lacks its key reads one as the key.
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

func (*apiKey) cost(string) int64 { return cheapGuess }

func (s *apiKey) verify(_ *http.Request, _ netip.Addr, key string) (*grant, error) {
	return s.keys.find(key)
}

// keyTable finds a key by the first half of its digest, and then compares the
// whole digest in constant time. Timing can reveal something of a digest at
// most, and nothing of a key.
type keyTable map[[sha256.Size / 2]byte]keyEntry

type keyEntry struct {
	digest [sha256.Size]byte
	grant  *grant
}

func (t keyTable) add(key Key) error {
	digest := sha256.Sum256([]byte(key.Secret))
	if isHash(key.Secret) {
		decoded, err := hex.DecodeString(key.Secret[len(hashPrefix):])
		if err != nil || len(decoded) != sha256.Size {
			return errors.New("sha256: must be followed by 64 hexadecimal digits")
		}
		digest = [sha256.Size]byte(decoded)
	}
	index := [sha256.Size / 2]byte(digest[:])
	switch other, taken := t[index]; {
	case key.Caller == "" || digest == sha256.Sum256(nil):
		return errors.New("neither the caller nor the key may be empty")
	case looksLikeKey(key.Caller) || slices.ContainsFunc(key.Scopes, looksLikeKey):
		return errors.New("a hash or a placeholder stands where a caller or a scope is due; expected <caller> <key> [<scopes...>], with a caller of one word")
	case taken:
		return fmt.Errorf("the same key is already given to %q", other.grant.subject)
	}
	t[index] = keyEntry{digest, &grant{subject: key.Caller, scopes: key.Scopes}}
	return nil
}

func looksLikeKey(column string) bool {
	return isHash(column) || strings.HasPrefix(column, "{") && strings.HasSuffix(column, "}")
}

func (t keyTable) find(key string) (*grant, error) {
	digest := sha256.Sum256([]byte(key))
	entry := t[[sha256.Size / 2]byte(digest[:])]
	if subtle.ConstantTimeCompare(digest[:], entry.digest[:]) != 1 {
		return nil, fail(unknownKey, "the API key is none of those configured")
	}
	return entry.grant, nil
}
