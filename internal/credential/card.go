package credential

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"

	"github.com/caddya2a/caddy-a2a/agentauth"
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
		signed := r.Clone(r.Context())
		if err == nil {
			err = credential.Apply(signed, nil)
		}
		switch {
		case err != nil && refused != nil:
			return nil, fmt.Errorf("agent_auth: the agent refused the gateway's credential: %w", err)
		case err != nil:
			return nil, fmt.Errorf("agent_auth: %w", err)
		}
		maps.Copy(signed.Header, r.Header) // the card's own header lines count for more
		response, err := t.next.RoundTrip(signed)
		if err != nil || refused != nil || !refusedBy(credential, response.StatusCode, response.Header) {
			return response, err
		}
		_ = response.Body.Close()
		refused = credential
	}
}
