package cli

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/net/http/httpguts"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/cardcache"
)

// addHeaderFlag adds --header to a command that fetches a card.
func addHeaderFlag(cmd *cobra.Command) {
	cmd.Flags().StringArrayP("header", "H", nil, "A header for fetching the card, as `'Name: value'`; may be repeated")
}

// cardSource returns the source at a location, with the headers given with --header. Its error does
// not repeat them, as they may hold credentials.
func cardSource(cmd *cobra.Command, location string) (*cardcache.Source, error) {
	lines, err := cmd.Flags().GetStringArray("header")
	source := &cardcache.Source{Location: location, Header: http.Header{}}
	for _, text := range lines {
		name, value, _ := strings.Cut(text, ":")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if !httpguts.ValidHeaderFieldName(name) || value == "" || !httpguts.ValidHeaderFieldValue(value) {
			return nil, errors.New("--header takes a name, a colon and a value on one line, as in --header 'Authorization: Bearer …'")
		}
		source.Header.Add(name, value)
	}
	return source, err
}

func readCard(ctx context.Context, source *cardcache.Source) (*agentcard.Card, error) {
	document, err := source.Read(ctx)
	if err != nil {
		return nil, err
	}
	return agentcard.Read(document)
}
