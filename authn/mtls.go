package authn

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
)

type mtls []Account

// NewMTLS returns a mutual TLS scheme. The TLS server verifies the chain, and the scheme
// accepts only certificates that the server has verified. The caller of each peer is a
// subject alternative name: a DNS name, an email or IP address, or a URI such as a SPIFFE id.
func NewMTLS(peers []Account) (Scheme, error) {
	if len(peers) == 0 {
		return nil, errors.New("it lets nobody in; add `allow <SAN or SPIFFE id>`")
	}
	return mtls(peers), nil
}

func (mtls) directive() string { return "mtls" }

func (s mtls) bind(declared *a2apb.SecurityScheme, _ []string) (binding, error) {
	if declared.GetScheme() == nil {
		declared = &a2apb.SecurityScheme{Scheme: &a2apb.SecurityScheme_MtlsSecurityScheme{MtlsSecurityScheme: new(a2apb.MutualTlsSecurityScheme)}}
	}
	return binding{verifier: s, published: declared, place: place{in: inTLS}, authScheme: "MutualTLS"}, nil
}

func (mtls) cost(string) int64 { return 0 }

func (s mtls) verify(r *http.Request, _ netip.Addr, _ string) (*grant, error) {
	if len(r.TLS.VerifiedChains) == 0 {
		return nil, fail(badCertificate, "the client certificate was not verified; the site needs `client_auth` with `mode verify_if_given` and a `trust_pool`")
	}
	notAfter := certificateExpiry(r.TLS)
	if err := checkCertificateExpiry(notAfter); err != nil {
		return nil, err
	}
	leaf := r.TLS.VerifiedChains[0][0]
	names := slices.Clone(leaf.EmailAddresses)
	for _, uri := range leaf.URIs {
		names = append(names, uri.String())
	}
	for _, ip := range leaf.IPAddresses {
		names = append(names, ip.String())
	}
	for _, peer := range s {
		// A DNS name must not stand in for a URI or an email address.
		isHost := !strings.ContainsAny(peer.Caller, ":@")
		if slices.Contains(names, peer.Caller) || isHost && slices.ContainsFunc(leaf.DNSNames, func(dns string) bool { return strings.EqualFold(dns, peer.Caller) }) {
			return &grant{subject: peer.Caller, scopes: peer.Scopes, notAfter: notAfter}, nil
		}
	}
	return nil, fail(badCertificate, "no `allow` line names the certificate, whose names are %q", slices.Concat(names, leaf.DNSNames))
}

func (s mtls) recheck(earlier *grant) (*grant, error) {
	i := slices.IndexFunc(s, func(peer Account) bool { return peer.Caller == earlier.subject })
	if i < 0 {
		return nil, fail(badCertificate, "the certificate's `allow` line has been removed")
	}
	return &grant{subject: earlier.subject, scopes: s[i].Scopes, notAfter: earlier.notAfter}, checkCertificateExpiry(earlier.notAfter)
}

// ErrCertificateExpired is a cause of a refusal for a client certificate that has expired
// since the handshake. Only a new connection can bring a new one.
var ErrCertificateExpired = errors.New("the client certificate has expired")

// certificateExpiry returns when the last of a connection's verified chains stops being
// valid, or the zero time if it has none. TLS checks that only in the handshake.
func certificateExpiry(connection *tls.ConnectionState) (latest time.Time) {
	for _, chain := range connection.VerifiedChains {
		first := slices.MinFunc(chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
		if first.NotAfter.After(latest) {
			latest = first.NotAfter
		}
	}
	return latest
}

func checkCertificateExpiry(notAfter time.Time) error {
	if notAfter.IsZero() || !time.Now().After(notAfter) {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrCertificateExpired, fail(expired, "it or its issuer's ended at %s", notAfter.UTC().Format(time.RFC3339)))
}
