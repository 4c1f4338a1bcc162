package authn

import "time"

// This file holds the options that Caddy's JSON config has as they are here.

// Account is a caller, what proves it, and the scopes that it has.
type Account struct {
	Caller string   `json:"caller,omitempty"`
	Secret string   `json:"secret,omitempty"`
	Scopes []string `json:"scopes,omitempty"`
	// API keys only: the last moment at which the key works. Default: it never ends.
	NotAfter time.Time `json:"not_after,omitzero"`
	// API keys only: a label that tells the key from the caller's others in the log.
	ID string `json:"id,omitempty"`
}

// APIKeyConfig configures an API key scheme.
type APIKeyConfig struct {
	// "header", "query" or "cookie", and the name there. Default: as the card
	// says, or else the header X-API-Key.
	In   string `json:"in,omitempty"`
	Name string `json:"name,omitempty"`
	// Each secret is a key, or "sha256:" and the key's hash in hexadecimal.
	Keys []Account `json:"keys,omitempty"`
	// A file with a caller, a secret, scopes and attributes on each line. It is read
	// again when it changes.
	File string `json:"keys_file,omitempty"`
}
