// Package fetch makes the HTTP requests that the gateway sends on its own behalf, such as
// those for cards, key sets and token introspection. Each request has a timeout and a
// limit on the size of its response, and errors leave out the parts of a URL that may be
// secret.
package fetch

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"
)

// Limits on every call.
const (
	Timeout = 5 * time.Second
	MaxSize = 1 << 20
)

// Client sends requests within those limits. It follows redirects only within one origin,
// so headers and credentials go only where the operator sent them.
type Client struct {
	http http.Client
}

// New returns a client that trusts roots, or the system's roots if nil.
func New(roots *x509.CertPool) *Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	transport.MaxIdleConnsPerHost = 16
	transport.MaxResponseHeaderBytes = 64 << 10
	return &Client{http.Client{Transport: transport, Timeout: Timeout, CheckRedirect: func(r *http.Request, via []*http.Request) error {
		if len(via) > 3 || !SameOrigin(r.URL, via[0].URL) {
			return fmt.Errorf("redirected to %s; name the final address", Redact(r.URL.String()))
		}
		return nil
	}}}
}

// Default trusts the system's roots.
var Default = New(nil)

// Transport returns the client's own, for a program that sets it up before the first request.
func (c *Client) Transport() *http.Transport { return c.http.Transport.(*http.Transport) }

// Wrapped returns a client whose requests, and each redirect of them, pass through wrap.
func (c *Client) Wrapped(wrap func(http.RoundTripper) http.RoundTripper) *Client {
	wrapped := *c
	wrapped.http.Transport = wrap(c.http.Transport)
	return &wrapped
}

// HTTP returns the underlying client, for a library that makes its own requests. MaxSize
// does not apply to those, so the library has to limit the responses itself.
func (c *Client) HTTP() *http.Client { return &c.http }

// Response is an HTTP response whose body has been read in full.
type Response struct {
	Status int
	Header http.Header
	Body   []byte
}

// Do sends a GET request, or a POST request if body is not nil.
func (c *Client) Do(ctx context.Context, address string, header http.Header, body []byte) (Response, error) {
	response, err := c.do(ctx, address, header, body)
	if err != nil {
		return Response{}, CallError(address, err)
	}
	return response, nil
}

// CallError describes a failed request, without the parts of its URL that may be secret.
func CallError(address string, err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err // the wrapper repeats the URL with its query
	}
	return fmt.Errorf("%s: %w", Redact(address), err)
}

func (c *Client) do(ctx context.Context, address string, header http.Header, body []byte) (Response, error) {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return Response{}, err
	}
	request.Header.Set("Accept", "application/json")
	maps.Copy(request.Header, header)
	if host := header.Get("Host"); host != "" {
		request.Host = host
	}
	response, err := c.http.Do(request)
	if err != nil {
		return Response{}, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, MaxSize+1))
	if len(answer) > MaxSize {
		err = errors.New("the answer is larger than 1 MiB")
	}
	return Response{response.StatusCode, response.Header, answer}, err
}

// Get returns the body of a 200 response. Any other status is an error.
func (c *Client) Get(ctx context.Context, address string, header http.Header) ([]byte, error) {
	response, err := c.Do(ctx, address, header, nil)
	if err == nil && response.Status != http.StatusOK {
		return nil, StatusError(address, response.Status)
	}
	return response.Body, err
}

// StatusError describes an unexpected status.
func StatusError(address string, status int) error {
	return fmt.Errorf("%s answered %d %s", Redact(address), status, http.StatusText(status))
}

// IsURL tells an HTTP URL from a file name.
func IsURL(location string) bool {
	location = strings.ToLower(location)
	return strings.HasPrefix(location, "http://") || strings.HasPrefix(location, "https://")
}

// RequireHTTPS refuses an address that is neither HTTPS nor loopback.
func RequireHTTPS(address string) error {
	u, err := url.Parse(address)
	if err != nil || !IsURL(address) || u.Hostname() == "" {
		return fmt.Errorf("%q is no HTTP URL", Redact(address))
	}
	if ip, _ := netip.ParseAddr(u.Hostname()); u.Scheme != "https" && !ip.IsLoopback() && u.Hostname() != "localhost" {
		return fmt.Errorf("%s is neither HTTPS nor loopback", Redact(address))
	}
	return nil
}

// CheckProviderURL is RequireHTTPS for an identity provider, which has the option allow_http.
func CheckProviderURL(address string, allowHTTP bool) error {
	if allowHTTP && IsURL(address) {
		return nil
	}
	if err := RequireHTTPS(address); err != nil {
		return fmt.Errorf("%w; use HTTPS, or write `allow_http`", err)
	}
	return nil
}

// SameOrigin compares scheme, host and port.
func SameOrigin(a, b *url.URL) bool {
	return a.Scheme == b.Scheme && HostPort(a) == HostPort(b)
}

// HostPort returns a URL's host in lower case, and its port even if implied.
func HostPort(u *url.URL) string {
	host := strings.ToLower(u.Host)
	switch {
	case u.Port() != "":
		return host
	case u.Scheme == "http":
		return host + ":80"
	}
	return host + ":443"
}

// Redact removes what may be secret from a URL: user, query and fragment.
func Redact(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return "(a malformed URL)"
	}
	u.User, u.RawQuery, u.Fragment = nil, "", ""
	return u.String()
}
