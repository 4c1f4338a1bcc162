package authn_test

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"testing"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestOnlyACertificateBindingIsAccepted(t *testing.T) {
	issuer := testkit.NewIssuer(t)
	p, certificate := tokens(t, issuer, authn.TokenConfig{}), &x509.Certificate{Raw: []byte("certificate")}
	digest := sha256.Sum256(certificate.Raw)
	thumbprint := base64.RawURLEncoding.EncodeToString(digest[:])
	for _, test := range []struct {
		cnf  any
		want string
	}{
		{claims{"x5t#S256": thumbprint}, "alice"},
		{claims{"x5t#S256": thumbprint, "jkt": thumbprint}, "wrong_claim"},
		{claims{"jkt": thumbprint}, "wrong_claim"},
		{claims{"x5t": thumbprint}, "wrong_claim"},
		{claims{}, "wrong_claim"},
		{thumbprint, "wrong_claim"},
		{claims{"x5t#S256": ""}, "malformed"},
		{claims{"x5t#S256": thumbprint[:40]}, "malformed"},
	} {
		r := request("Authorization", "Bearer "+issuer.Token(t, claims{"cnf": test.cnf}))
		r.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{certificate}}
		expect(t, fmt.Sprint(test.cnf), outcome(p, r, home), test.want)

		// A client proves that it holds the key of its first certificate alone.
		r.TLS.PeerCertificates = []*x509.Certificate{{Raw: []byte("thief")}, certificate}
		if outcome(p, r, home) == "alice" {
			t.Errorf("%v passes with its certificate second in the chain", test.cnf)
		}
	}
}
