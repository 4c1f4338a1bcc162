package authn

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"strings"
)

// boundCertificate returns the SHA-256 of the certificate that a token is bound
// to (RFC 8705 §3.1), or nil for a plain bearer token. It refuses every other
// binding (RFC 7800), because ignoring one would let a stolen token in.
func boundCertificate(token claims) ([]byte, error) {
	if token["cnf"] == nil {
		return nil, nil
	}
	confirmation, _ := token["cnf"].(map[string]any)
	encoded, ok := confirmation["x5t#S256"].(string)
	if !ok || len(confirmation) != 1 {
		return nil, fail(wrongClaim, "the token is bound to a key (cnf), and only a binding to a certificate (x5t#S256) can be checked")
	}
	thumbprint, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(encoded, "="))
	if err != nil || len(thumbprint) != sha256.Size {
		return nil, fail(malformed, "the token's x5t#S256 is no SHA-256 hash in base64url")
	}
	return thumbprint, nil
}

// checkPossession refuses a bound token unless the request came with its
// certificate. The handshake has proved that the client holds the private key,
// and the token vouches for the certificate, so no chain is needed (RFC 8705 §6.2).
func (g *grant) checkPossession(r *http.Request) error {
	if g.certificate == nil {
		return nil
	}
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return fail(badCertificate, "the token is bound to a client certificate, but the connection has none; TLS must end at this site, with `client_auth`")
	}
	if presented := sha256.Sum256(r.TLS.PeerCertificates[0].Raw); !bytes.Equal(presented[:], g.certificate) {
		return fail(badCertificate, "the token is bound to another certificate than the connection's")
	}
	return checkCertificateExpiry(certificateExpiry(r.TLS))
}
