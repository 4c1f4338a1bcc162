package authn

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"runtime"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"
)

const (
	maxPasswordLength = 1024
	maxWrongPasswords = 10_000
)

// hashingSlots limits concurrent password checks to half of the cores. That leaves the
// rest to other requests, however many addresses are guessing.
var hashingSlots = semaphore.NewWeighted(int64(max(1, runtime.GOMAXPROCS(0)/2)))

type basic struct {
	users   []Account
	matches func(hash, password []byte) bool
	index   map[string]int
	// Checked credentials are cached under their HMAC. Rejected ones have a cache of their
	// own, so that they cannot evict the accepted ones.
	secret             []byte
	accepted, rejected *lru.Cache[[sha256.Size]byte, *grant]
}

// NewBasic returns an HTTP basic scheme (RFC 7617). Each user's secret is a password hash,
// with which matches compares a password. That is slow by design. [Rules.Recheck] treats a
// changed hash as a withdrawal of the old password.
func NewBasic(users []Account, matches func(hash, password []byte) bool) (Scheme, error) {
	if len(users) == 0 {
		return nil, errors.New("it has no users; add `user <caller> <hash>`")
	}
	s := &basic{users: users, matches: matches, index: map[string]int{}, secret: []byte(rand.Text())}
	for i, user := range users {
		if _, taken := s.index[user.Caller]; taken || user.Caller == "" || strings.Contains(user.Caller, ":") {
			return nil, fmt.Errorf("user %q is empty, holds a colon or is given twice", user.Caller)
		}
		s.index[user.Caller] = i
	}
	s.accepted, s.rejected = newCache[[sha256.Size]byte, *grant](2*len(users)), newCache[[sha256.Size]byte, *grant](maxWrongPasswords)
	return s, nil
}

func (*basic) directive() string { return "basic" }

func (s *basic) bind(declared *a2apb.SecurityScheme, _ []string) (binding, error) {
	return binding{verifier: s, published: orHTTPScheme(declared, "Basic"), place: authorization, authScheme: "Basic"}, nil
}

func orHTTPScheme(declared *a2apb.SecurityScheme, name string) *a2apb.SecurityScheme {
	if declared.GetScheme() != nil {
		return declared
	}
	return &a2apb.SecurityScheme{Scheme: &a2apb.SecurityScheme_HttpAuthSecurityScheme{HttpAuthSecurityScheme: &a2apb.HTTPAuthSecurityScheme{Scheme: name}}}
}

func (*basic) cost(string) int64 { return passwordCheckCost }

func (s *basic) keyedHash(text string) [sha256.Size]byte {
	mac := hmac.New(sha256.New, s.secret)
	mac.Write([]byte(text))
	return [sha256.Size]byte(mac.Sum(nil))
}

func (s *basic) verify(r *http.Request, _ netip.Addr, credential string) (*grant, error) {
	decoded, err := base64.StdEncoding.DecodeString(credential)
	name, password, ok := strings.Cut(string(decoded), ":")
	if err != nil || !ok || len(password) > maxPasswordLength {
		return nil, fail(malformed, "the credential is not user:password in base64, or the password is over %d bytes", maxPasswordLength)
	}
	key := s.keyedHash(string(decoded))
	if granted, ok := s.accepted.Get(key); ok {
		return granted, nil
	}

	// The password of an unknown name is checked against the hash of a real user, so that
	// the time taken does not reveal which names exist. Each name always gets the same
	// user, because users' hashes may differ in cost.
	i, known := s.index[name]
	refusal := fail(badPassword, "the password of %q is wrong", name)
	if !known {
		digest := s.keyedHash(name)
		i = (int(digest[0])<<8 | int(digest[1])) % len(s.users)
		refusal = fail(badPassword, "the user is unknown") // the name could be a mistyped password
	}
	if s.rejected.Contains(key) {
		return nil, refusal
	}

	ctx, cancel := context.WithTimeout(r.Context(), maxQueueTime)
	defer cancel()
	if hashingSlots.Acquire(ctx, 1) != nil {
		return nil, fail(undecided, "too many passwords are being checked")
	}
	defer hashingSlots.Release(1)
	if granted, ok := s.accepted.Get(key); ok { // another request has checked it meanwhile
		return granted, nil
	}
	if matches := s.matches([]byte(s.users[i].Secret), []byte(password)); !matches || !known {
		s.rejected.Add(key, nil)
		return nil, refusal
	}
	granted := &grant{subject: name, scopes: s.users[i].Scopes, secret: sha256.Sum256([]byte(s.users[i].Secret))}
	s.accepted.Add(key, granted)
	return granted, nil
}

func (s *basic) recheck(earlier *grant) (*grant, error) {
	i, known := s.index[earlier.subject]
	if !known || sha256.Sum256([]byte(s.users[i].Secret)) != earlier.secret {
		return nil, fail(badPassword, "the user has been removed, or has a new password")
	}
	return &grant{subject: earlier.subject, scopes: s.users[i].Scopes, secret: earlier.secret}, nil
}
