package cli

import (
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/base/keyline"
)

// apiKeyResult is what the apikey command prints.
type apiKeyResult struct {
	Caller   string    `json:"caller"`
	Key      string    `json:"key"`
	ID       string    `json:"id"`
	NotAfter time.Time `json:"not_after,omitzero"`
	Line     string    `json:"line"`
}

func apiKeyCommand(parseDuration func(string) (time.Duration, error)) *cobra.Command {
	var expires, id string
	cmd := &cobra.Command{
		Use:   "apikey [--expires <duration or date>] [--id <label>] [<caller> [<scopes...>]]",
		Short: "Makes an API key, and its hashed line for keys_file",
		RunE: run(func(cmd *cobra.Command, args []string, o output) (err error) {
			if len(args) == 0 {
				args = []string{"caller"}
			}
			if err := checkKeyWords(args); err != nil {
				return err
			}
			granted := keyline.Grant{Scopes: args[1:], ID: id}
			if !cmd.Flags().Changed("id") {
				granted.ID = strings.ToLower(rand.Text()[:8])
			} else if err := keyline.CheckID(id); err != nil {
				return err
			}
			// An empty --expires, as from an unset shell variable, is an error. It must not
			// yield a key that never expires.
			if cmd.Flags().Changed("expires") {
				granted.NotAfter, err = parseExpiry(expires, parseDuration)
				if err != nil {
					return err
				}
			}

			made := apiKeyResult{Caller: args[0], Key: "a2a_" + strings.ToLower(rand.Text()+rand.Text()), ID: granted.ID, NotAfter: granted.NotAfter}
			made.Line = strings.Join(append([]string{made.Caller, authn.HashKey(made.Key)}, granted.Words()...), " ")
			if o.json {
				o.encode(made)
				return nil
			}
			line(o.out, "key:  %s", made.Key)
			line(o.out, "line: %s", made.Line)
			line(o.err, "Give the key to the caller, and add the line to keys_file. The key is not stored anywhere.")
			return nil
		}),
	}
	cmd.Flags().StringVar(&expires, "expires", "", "When the key ends: after a duration such as 30d, or with a date such as 2030-01-31")
	cmd.Flags().StringVar(&id, "id", "", "The key's label in the log; random by default")
	return cmd
}

// checkKeyWords refuses a caller (the first word) or a scope that keys_file would
// misread.
func checkKeyWords(words []string) error {
	if keyline.NamesAttribute(words[0]) || slices.ContainsFunc(words[1:], keyline.ResemblesAttribute) {
		return errors.New("a word looks like an attribute or a date; give a key's end with --expires, and its label with --id")
	}
	for _, word := range words {
		if word == "" || word != printable(word) || strings.ContainsAny(word, ` #,;|"'“”‘’{}`) || strings.HasSuffix(word, ":") {
			return errors.New("a caller or a scope is one word, without quotes, braces, commas, semicolons, # or a colon at its end")
		}
	}
	return nil
}

func parseExpiry(text string, parseDuration func(string) (time.Duration, error)) (time.Time, error) {
	now := time.Now()
	end, dateErr := keyline.ParseEnd(text)
	if lifetime, err := parseDuration(text); dateErr != nil && err == nil {
		end = now.Add(lifetime).Truncate(time.Second)
	}
	if !end.After(now) {
		return end, errors.New("--expires takes a duration such as 30d or 12h, or a future date such as 2030-01-31")
	}
	return end.UTC(), nil
}
