package caddymodule

import (
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/step/files"
)

// This file holds the option files.

// Files turns the URLs of the agent's own files into links at the public URL.
type Files struct {
	// The paths below which the agent has its files, such as /files. Required.
	Prefixes []string `json:"prefixes,omitempty"`
	// How long a link lasts. Default: 1h.
	LinkLifetime caddy.Duration `json:"link_lifetime,omitempty"`
}

func (c *Config) fileOptions(args []string) (options, func() error) {
	c.Files = &Files{Prefixes: args}
	return options{"link_lifetime": duration(&c.Files.LinkLifetime)}, done
}

func (h *Handler) configureFiles(s *settings, c *gateway.Config) {
	if h.Files == nil {
		return
	}
	c.Files = &files.Options{Lifetime: s.duration("link_lifetime", h.Files.LinkLifetime, time.Hour)}
	for _, written := range s.texts("files", h.Files.Prefixes) {
		prefix := strings.TrimSuffix(strings.TrimSuffix(written, "/*"), "/") // as in a matcher
		if !isPlainPath(prefix) || strings.Contains(prefix, "*") || prefix == "" || strings.HasPrefix(prefix+"/", "/_a2a/") {
			s.fail("files: %q must be a plain path below which the agent has only files, such as /files", written)
		}
		c.Files.Prefixes = append(c.Files.Prefixes, prefix)
	}
	if len(c.Files.Prefixes) == 0 {
		s.fail("files: it needs a path, such as /files")
	}
}
