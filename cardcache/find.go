package cardcache

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/internal/fetch"
)

// This file finds the card at, or below, one URL.

var errNotThere = errors.New("404 Not Found")

// FoundAt returns the path of the URL that has last given the card, or "" if none has.
func (s *Source) FoundAt() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	u, _ := url.Parse(s.fetched.address) // it has been fetched, or is empty
	return u.EscapedPath()
}

// fetchFrom asks one location for its card, unless that is still the last one.
func (s *Source) fetchFrom(ctx context.Context, client *fetch.Client, location string, last fetched) (fetched, error) {
	u, err := url.Parse(location)
	if err != nil {
		return fetched{}, fmt.Errorf("the card's location is %s", fetch.Redact(location))
	}
	below := []string{u.JoinPath(WellKnownPath).String(), u.JoinPath(LegacyPath).String()}
	first := func(addresses ...string) (fetched, error) {
		return s.fetchFirst(ctx, client, location, addresses, last)
	}
	if strings.HasSuffix(u.Path, ".json") {
		return first(location)
	} else if strings.Trim(u.Path, "/") == "" {
		return first(below...)
	}
	// Where the card has been found, it is looked for until it is no longer there.
	if last.location == location && describesAgent(last.body) {
		if card, err := first(last.address); !errors.Is(err, errNotThere) {
			return card, err
		}
	}

	// The URL is either the card's own or the agent's, which may answer a GET with anything.
	own, ownErr := first(location)
	if ownErr == nil && describesAgent(own.body) {
		return own, nil
	}
	card, err := first(below...)
	switch {
	case err == nil:
		return card, nil
	case ownErr == nil && (errors.Is(err, errNotThere) || isCard(own.body)):
		return own, nil // its reader says what is wrong with it
	case ownErr != nil && !errors.Is(ownErr, errNotThere):
		return fetched{}, fmt.Errorf("%w; %w", ownErr, err)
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
			return fetched{location, address, response.Body, response.Header.Get("Etag"), response.Header.Get("Last-Modified")}, nil
		case response.Status == http.StatusUnauthorized || response.Status == http.StatusForbidden:
			return fetched{}, fmt.Errorf("%w; it needs a credential, as from `agent_auth`, the card's `header` or a command's --header", fetch.StatusError(address, response.Status))
		// An agent that takes POST on every path says 405 for "not here".
		case response.Status != http.StatusNotFound && response.Status != http.StatusMethodNotAllowed:
			return fetched{}, fetch.StatusError(address, response.Status)
		}
	}
	return fetched{}, fmt.Errorf("%s answered %w", fetch.Redact(addresses[0]), errNotThere)
}
