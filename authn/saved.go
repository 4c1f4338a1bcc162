package authn

import (
	"crypto/sha256"
	"slices"
)

// SavedCaller is what the gateway keeps of a caller for work that goes on after its call, such as
// delivering a notification. It has the hash of a key, so it must be stored encrypted. Its JSON is
// part of the stored formats.
type SavedCaller []savedCredential

type savedCredential struct {
	Scheme string `json:"scheme"`
	// Kind is the scheme's name in a challenge.
	Kind      string   `json:"kind"`
	Subject   string   `json:"subject"`
	Issuer    string   `json:"issuer,omitempty"`
	Spellings []string `json:"spellings,omitempty"`
	Namespace string   `json:"namespace,omitempty"`
	// Scopes are those of a token. Any other credential has the scopes that the config gives it.
	Scopes []string `json:"scopes,omitempty"`
	Secret []byte   `json:"secret,omitempty"`
	Token  string   `json:"token,omitempty"`
	// IsExtra says that the credential is for a tenant or a skill, and no part of who the caller is.
	IsExtra bool `json:"extra,omitzero"`
}

// Save returns the caller in a form that can be stored. It leaves out when a token or a certificate
// expires, since those are short-lived by design. It has a token itself only with withToken.
func (c Caller) Save(withToken bool) (saved SavedCaller) {
	for _, h := range c.credentials {
		s := savedCredential{Scheme: h.scheme.name, Kind: h.scheme.authScheme, Subject: h.subject, Issuer: h.issuer, Spellings: h.spellings, Namespace: h.namespace}
		s.IsExtra = !slices.ContainsFunc(c.identity, func(own acceptedCredential) bool { return own.scheme == h.scheme })
		if s.Kind == bearerScheme {
			s.Scopes = h.scopes
		}
		if h.secret != [sha256.Size]byte{} {
			s.Secret = h.secret[:]
		}
		if withToken {
			s.Token = h.token
		}
		saved = append(saved, s)
	}
	return saved
}

// Restore returns a saved caller with the scopes that it has now. The error is that of [Rules.Recheck],
// and comes with the caller as it was.
func (r Rules) Restore(saved SavedCaller) (Caller, error) {
	var caller Caller
	identifying := Requirement{}
	for _, s := range saved {
		granted := &grant{subject: s.Subject, issuer: s.Issuer, spellings: s.Spellings, namespace: s.Namespace, scopes: s.Scopes}
		copy(granted.secret[:], s.Secret)
		caller.credentials = append(caller.credentials, acceptedCredential{&binding{name: s.Scheme, authScheme: s.Kind}, granted, s.Token})
		if !s.IsExtra {
			identifying[s.Scheme] = nil
		}
	}
	if len(identifying) == 0 {
		return Caller{}, r.Recheck(&Caller{})
	}
	caller.identify(identifying)
	current, err := r.currentCredentials(&caller)
	if err == nil {
		caller.credentials = current
		caller.identify(identifying)
	}
	return caller, err
}
