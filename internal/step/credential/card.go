package credential

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"

	"github.com/caddya2a/caddy-a2a/agentauth"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
)

// ForCard returns a transport for fetching the card. It adds the gateway's own credential
// to requests for the URLs that are the agent's, and to no others.
func (k *Keeper) ForCard(next http.RoundTripper, isAgents func(*url.URL) bool) http.RoundTripper {
	return &cardTransport{k, next, isAgents}
}

type cardTransport struct {
	keeper   *Keeper
	next     http.RoundTripper
	isAgents func(*url.URL) bool
}

func (t *cardTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if !t.isAgents(r.URL) {
		return t.next.RoundTrip(r)
	}
	// A client that may exchange tokens need not be allowed one of its own, so that is
	// asked for only if the card is not public.
	if t.keeper.ActsAsCaller() {
		response, err := t.next.RoundTrip(r)
		if err != nil || response.StatusCode != http.StatusUnauthorized && response.StatusCode != http.StatusForbidden {
			return response, err
		}
		_ = response.Body.Close()
	}
	for refused := (*agentauth.Credential)(nil); ; {
		credential, err := t.keeper.own().get(r.Context(), refused)
		switch {
		case err != nil && refused != nil:
			return nil, fmt.Errorf("agent_auth: the agent refused the gateway's credential: %w", err)
		case err != nil:
			return nil, fmt.Errorf("agent_auth: %w", err)
		}
		// The card is published, so it must not repeat the credential either.
		response, err := upstream.Send(t.next, r.WithContext(upstream.WithLastStep(r.Context(), func(signed *http.Request) ([]string, error) {
			secrets, err := lastStep(credential, nil)(signed)
			maps.Copy(signed.Header, r.Header) // the card's own header lines count for more
			return secrets, err
		})))
		if err != nil || refused != nil || !refusedBy(credential, response.StatusCode, response.Header) {
			return response, err
		}
		_ = response.Body.Close()
		refused = credential
	}
}
