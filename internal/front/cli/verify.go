package cli

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/go-jose/go-jose/v4"
	"github.com/spf13/cobra"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/cardcache"
	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
)

func verifyCommand() *cobra.Command {
	var jwks string
	cmd := &cobra.Command{
		Use:   "verify <file|URL> [--jwks <file|URL>]",
		Short: "Verifies a card's signature, and says which key matched",
		Long:  "Verifies any agent's card. An unsigned card fails. Without --jwks, a signature's jku is followed, but only on the card's own origin.",
		Args:  cobra.ExactArgs(1),
		RunE: run(func(cmd *cobra.Command, args []string, o output) error {
			source, err := cardSource(cmd, args[0])
			if err != nil {
				return err
			}
			document, err := source.Read(cmd.Context())
			if err != nil {
				return err
			}
			verified, err := agentcard.Verify(document, keyFinder(cmd.Context(), args[0], jwks))
			if err != nil {
				return err
			}
			if o.json {
				o.encode(struct {
					Valid bool `json:"valid"`
					agentcard.Verified
				}{true, verified})
				return nil
			}
			line(o.out, "%s: verified with key %s (%s, %s payload)", source, verified.KeyID, verified.Algorithm, verified.Payload)
			if verified.Uncovered != nil {
				line(o.out, "  warning  the signature does not cover all of: %s", strings.Join(verified.Uncovered, ", "))
			}
			return nil
		}),
	}
	cmd.Flags().StringVar(&jwks, "jwks", "", "The keys to trust, as a file or URL")
	addHeaderFlag(cmd)
	return cmd
}

// keyFinder returns the function that gives [agentcard.Verify] its keys. That function
// reads the key set at trusted. If trusted is empty, it reads the signature's jku
// instead, provided that the jku is on the card's own origin. It reads each key set once.
func keyFinder(ctx context.Context, card, trusted string) func(string) ([]jose.JSONWebKey, error) {
	type result struct {
		keys []jose.JSONWebKey
		err  error
	}
	const maxKeySets = 4
	read := map[string]result{}
	return func(jku string) ([]jose.JSONWebKey, error) {
		location := trusted
		if location == "" {
			cardURL, cardErr := url.Parse(card)
			keysURL, keysErr := url.Parse(jku)
			if !fetch.IsURL(card) || errors.Join(cardErr, keysErr) != nil || !fetch.SameOrigin(cardURL, keysURL) {
				return nil, fmt.Errorf("jku %q is not on the card's own origin; name the keys to trust with --jwks", fetch.Redact(jku))
			}
			location = jku
		}
		found, ok := read[location]
		if !ok {
			if len(read) == maxKeySets {
				return nil, fmt.Errorf("the signatures name more than %d key sets", maxKeySets)
			}
			found.keys, found.err = cardcache.ReadKeys(ctx, location)
			read[location] = found
		}
		return found.keys, found.err
	}
}
