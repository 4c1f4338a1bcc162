package authn

import (
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
)

// Peer is a client certificate that is let in.
type Peer struct {
	// Name is one of its subject alternative names: a DNS name, an email or IP
	// address, or a URI such as a SPIFFE id.
	Name   string
	Scopes []string
}

type mtls []Peer

// NewMTLS returns a mutual TLS scheme. The TLS server verifies the chain, and the scheme
// accepts only certificates that the server has verified.
func NewMTLS(peers []Peer) (Scheme, error) {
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
	return binding{verifier: s, published: declared, place: place{in: inTLS}, authScheme: "MutualTLS", rank: rankCertificate}, nil
}

func (mtls) cost(string) int64 { return 0 }

func (s mtls) verify(r *http.Request, _ netip.Addr, _ string) (*grant, error) {
	if len(r.TLS.VerifiedChains) == 0 {
		return nil, fail(badCertificate, "the client certificate was not verified; the site needs `client_auth` with `mode verify_if_given` and a `trust_pool`")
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
		isHost := !strings.ContainsAny(peer.Name, ":@")
		if slices.Contains(names, peer.Name) || isHost && slices.ContainsFunc(leaf.DNSNames, func(dns string) bool { return strings.EqualFold(dns, peer.Name) }) {
			return &grant{subject: peer.Name, scopes: peer.Scopes}, nil
		}
	}
	return nil, fail(badCertificate, "no `allow` line names the certificate, whose names are %q", slices.Concat(names, leaf.DNSNames))
}

func (s mtls) recheck(earlier *grant) error {
	if !slices.ContainsFunc(s, func(peer Peer) bool { return peer.Name == earlier.subject }) {
		return fail(badCertificate, "the certificate's `allow` line has been removed")
	}
	return nil
}
