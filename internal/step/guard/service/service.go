// Package service holds the built-in kinds of service for guards.
package service

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
)

// Endpoint is where a service takes its calls.
type Endpoint struct {
	address string
	header  http.Header
	client  http.Client
}

// idleConnections is high, as each message may take a call.
const idleConnections = 256

// NewEndpoint adds a path to a base URL, unless that ends with it. Roots may be nil for the system's.
func NewEndpoint(base, path string, header http.Header, roots *x509.CertPool) (*Endpoint, error) {
	u, err := url.Parse(base)
	if err != nil || !fetch.IsURL(base) || u.Hostname() == "" {
		return nil, errors.New("expected a URL that starts with http:// or https://")
	}
	u.Path, u.RawPath = strings.TrimSuffix(strings.TrimRight(u.Path, "/"), path)+path, ""
	client := *fetch.New(roots).HTTP()
	client.Timeout = 0 // The guard has its own.
	transport := client.Transport.(*http.Transport)
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = idleConnections, idleConnections
	return &Endpoint{u.String(), header, client}, nil
}

// Close closes the connections that are not in use.
func (e *Endpoint) Close() { e.client.CloseIdleConnections() }

// post returns the answer to a question. Its errors hold nothing of either, as both have the texts.
func post[Answer, Question any](ctx context.Context, e *Endpoint, question Question) (answer Answer, _ error) {
	body, err := json.Marshal(question)
	if err != nil {
		return answer, errors.New("the texts cannot be written as JSON")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.address, bytes.NewReader(body))
	if err != nil {
		return answer, fetch.CallError(e.address, err)
	}
	// An empty key is not sent. It lets the transport try again on a connection that the service has just closed.
	request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json"}, "Idempotency-Key": nil}
	maps.Copy(request.Header, e.header)
	if host := e.header.Get("Host"); host != "" {
		request.Host = host
	}
	response, err := e.client.Do(request)
	if err != nil {
		return answer, fetch.CallError(e.address, err)
	}
	defer response.Body.Close()
	// Python writes up to three times as many bytes for a text that is not ASCII.
	limited := &io.LimitedReader{R: response.Body, N: 3*int64(len(body)) + maxFindingsSize}
	if response.StatusCode != http.StatusOK {
		return answer, fetch.StatusError(e.address, response.StatusCode)
	}
	switch err := json.UnmarshalRead(limited, &answer); {
	case err == nil:
		return answer, nil
	case ctx.Err() != nil:
		return answer, fetch.CallError(e.address, ctx.Err())
	case limited.N == 0:
		return answer, e.nonsense("is too large")
	}
	return answer, e.nonsense("is not the JSON of its contract")
}

// maxFindingsSize has room for some 40,000 of Presidio's findings.
const maxFindingsSize = 8 << 20

func (e *Endpoint) nonsense(problem string) error {
	return fmt.Errorf("the answer of %s %s", fetch.Redact(e.address), problem)
}
