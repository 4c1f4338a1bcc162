package cardcache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
)

// This file finds the card at, or below, one URL.

var errNotFound = errors.New("404 Not Found")

// FoundAt returns the path of the URL from which the card was last fetched, or "" if it
// has not been fetched.
func (s *Source) FoundAt() string {
	last := cmp.Or(s.fetched.Load(), new(fetched))
	u, _ := url.Parse(last.address) // cannot fail: the URL has been fetched, or is empty
	return u.EscapedPath()
}

// fetchFrom fetches the card from one location. If the server reports that the card has
// not changed, it returns last.
func (s *Source) fetchFrom(ctx context.Context, client *fetch.Client, location string, last fetched) (fetched, error) {
	u, err := url.Parse(location)
	if err != nil {
		return fetched{}, fmt.Errorf("the card's location is %s", fetch.Redact(location))
	}
	wellKnownURLs := []string{u.JoinPath(WellKnownPath).String(), u.JoinPath(LegacyPath).String()}
	tryInOrder := func(addresses ...string) (fetched, error) {
		return s.fetchFirst(ctx, client, location, addresses, last)
	}
	if strings.HasSuffix(u.Path, ".json") {
		return tryInOrder(location)
	} else if strings.Trim(u.Path, "/") == "" {
		return tryInOrder(wellKnownURLs...)
	}
	// Keep using the URL at which the card was last found, until the card is no longer
	// there.
	if last.location == location && describesAgent(last.body) {
		if card, err := tryInOrder(last.address); !errors.Is(err, errNotFound) {
			return card, err
		}
	}

	// The location is either the URL of the card or that of the agent's endpoint, which
	// may respond to a GET with anything.
	direct, directErr := tryInOrder(location)
	if directErr == nil && describesAgent(direct.body) {
		return direct, nil
	}
	card, err := tryInOrder(wellKnownURLs...)
	switch {
	case err == nil:
		return card, nil
	case directErr == nil && (errors.Is(err, errNotFound) || isCard(direct.body)):
		return direct, nil // agentcard.Read will report what is wrong with it
	case directErr != nil && !errors.Is(directErr, errNotFound):
		return fetched{}, fmt.Errorf("%w; %w", directErr, err)
	}
	return fetched{}, err
}

// describesAgent reports whether a document is a card with an endpoint.
func describesAgent(document []byte) bool {
	card, err := agentcard.Read(document)
	return err == nil && len(card.GetSupportedInterfaces()) > 0
}

func isCard(document []byte) bool {
	_, err := agentcard.Read(document)
	return err == nil
}

// fetchFirst returns the document at the first of the addresses that has one.
func (s *Source) fetchFirst(ctx context.Context, client *fetch.Client, location string, addresses []string, last fetched) (fetched, error) {
	for _, address := range addresses {
		header := http.Header{"A2a-Version": {"1.0"}}
		maps.Copy(header, s.Header)
		if address == last.address && last.etag != "" {
			header.Set("If-None-Match", last.etag)
		} else if address == last.address && last.modified != "" {
			header.Set("If-Modified-Since", last.modified)
		}
		response, err := client.Do(ctx, address, header, nil)
		switch {
		case err != nil:
			return fetched{}, err
		case response.Status == http.StatusNotModified && address == last.address:
			return last, nil
		case response.Status == http.StatusOK:
			return fetched{
				location: location, address: address, body: response.Body,
				etag: response.Header.Get("Etag"), modified: response.Header.Get("Last-Modified"),
			}, nil
		case response.Status == http.StatusUnauthorized || response.Status == http.StatusForbidden:
			return fetched{}, fmt.Errorf("%w; it needs a credential, as from `agent_auth`, the card's `header` or a command's --header", fetch.StatusError(address, response.Status))
		// An agent that accepts POST on every path responds with 405 where it has no card.
		case response.Status != http.StatusNotFound && response.Status != http.StatusMethodNotAllowed:
			return fetched{}, fetch.StatusError(address, response.Status)
		}
	}
	return fetched{}, fmt.Errorf("%s answered %w", fetch.Redact(addresses[0]), errNotFound)
}
