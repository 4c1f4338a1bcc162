package authn

import (
	"iter"
	"net/http"
	"net/url"
	"strings"
)

// place is where in a request a credential travels.
type place struct {
	in   string // "header", "query" or "cookie", as in a card, or inTLS
	name string // of a header, in canonical form
}

const (
	inHeader = "header"
	inQuery  = "query"
	inCookie = "cookie"
	inTLS    = "tls"
)

var authorization = place{inHeader, "Authorization"}

// values returns every value that the request has in this place. For a client
// certificate, that is one empty string.
func (p place) values(r *http.Request) (values []string) {
	switch p.in {
	case inHeader:
		return r.Header[p.name]
	case inTLS:
		if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
			return []string{""}
		}
	default:
		for pair := range p.pairs(r) {
			if pair.name == p.name {
				values = append(values, pair.value)
			}
		}
	}
	return values
}

// strip removes the credential from a request. Other query parameters and cookies keep
// their exact bytes.
func (p place) strip(r *http.Request) {
	if p.in == inHeader || p.in == inTLS {
		delete(r.Header, p.name)
		return
	}
	var kept []string
	for pair := range p.pairs(r) {
		if pair.name != p.name {
			kept = append(kept, pair.raw)
		}
	}
	switch {
	case p.in == inQuery:
		r.URL.RawQuery = strings.Join(kept, "&")
		r.RequestURI = r.URL.RequestURI()
	case kept == nil:
		delete(r.Header, "Cookie")
	default:
		r.Header.Set("Cookie", strings.Join(kept, "; "))
	}
}

type pair struct{ raw, name, value string }

// pairs yields query parameters or cookies. net/http's parsers skip malformed
// ones, which would let a credential through unseen and unstripped.
func (p place) pairs(r *http.Request) iter.Seq[pair] {
	text, separator := r.URL.RawQuery, "&"
	if p.in == inCookie {
		text, separator = strings.Join(r.Header["Cookie"], ";"), ";"
	}
	return func(yield func(pair) bool) {
		for raw := range strings.SplitSeq(text, separator) {
			raw = strings.TrimSpace(raw)
			if raw == "" {
				continue
			}
			name, value, _ := strings.Cut(raw, "=")
			if p.in == inQuery {
				name, _ = url.QueryUnescape(name)
				value, _ = url.QueryUnescape(value)
			} else {
				name, value = strings.TrimSpace(name), strings.Trim(value, ` "`)
			}
			if !yield(pair{raw, name, value}) {
				return
			}
		}
	}
}
