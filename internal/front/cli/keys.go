package cli

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/caddya2a/caddy-a2a/agentcard"
)

func keygenCommand() *cobra.Command {
	var algorithm, file string
	cmd := &cobra.Command{
		Use:   "keygen [--alg <algorithm>] [--output <file>]",
		Short: "Makes a private key for sign_key",
		Long:  "Prints a new private key as PEM, or with --json as a JWK. With --output it writes the key to a new file that only its owner can read, and prints the public half.",
		Args:  cobra.NoArgs,
		RunE: run(func(_ *cobra.Command, _ []string, o output) error {
			key, err := agentcard.GenerateKey(algorithm)
			if err != nil {
				return err
			}
			var text []byte
			if o.json {
				text, err = json.MarshalIndent(key, "", "  ")
				text = append(text, '\n')
			} else {
				text, err = x509.MarshalPKCS8PrivateKey(key.Key)
				text = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: text})
			}
			if err != nil {
				return err
			}
			if file == "" {
				_, err = o.out.Write(text)
				return err
			}
			if err := writeNew(file, text); err != nil {
				return err
			}
			if o.json {
				o.encode(key.Public())
			} else {
				line(o.out, "wrote %s: %s key %s", file, key.Algorithm, key.KeyID)
			}
			return nil
		}),
	}
	cmd.Flags().StringVar(&algorithm, "alg", "ES256", "ES256, ES384, RS256 or EdDSA")
	cmd.Flags().StringVarP(&file, "output", "o", "", "The file to create; an existing one is never replaced")
	return cmd
}

func writeNew(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600) //nolint:gosec // the operator names the file
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}
