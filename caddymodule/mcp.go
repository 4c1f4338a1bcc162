package caddymodule

import (
	"cmp"
	"net/url"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddya2a/caddy-a2a/internal/card/snapshot"
)

const (
	// defaultMCPWait is below the minute after which most MCP clients give up on a call.
	defaultMCPWait = 45 * time.Second
	longestMCPWait = time.Hour
)

// MCP serves the agent as an MCP server, over Streamable HTTP.
type MCP struct {
	// Where, below the public URL. Default: /mcp.
	Path string `json:"path,omitempty"`
	// How long send_message waits for its task to end, before it returns the task's id.
	// Default: 45s.
	Wait caddy.Duration `json:"wait,omitempty"`
	// The origins of web pages that may call, beside that of the public URL.
	Origins []string `json:"origins,omitempty"`
}

func (c *Config) mcpOptions(args []string) (options, func() error) {
	c.MCP = &MCP{Path: argument(args, 0)}
	return options{"wait": duration(&c.MCP.Wait), "origin": words("<origins...>", &c.MCP.Origins)}, done
}

// mcp returns nil if the option is not set.
func (h *Handler) mcp(s *settings, publicURL *url.URL) *snapshot.MCP {
	if h.MCP == nil {
		return nil
	}
	m := &snapshot.MCP{
		Path: strings.TrimSuffix(cmp.Or(h.MCP.Path, "/mcp"), "/"), Wait: s.duration("mcp: wait", h.MCP.Wait, defaultMCPWait),
		Origins: []string{originOf(publicURL)},
	}
	if !isMCPPath(m.Path) {
		s.fail("mcp: %q must be a plain path of its own, such as /mcp", h.MCP.Path)
	}
	if m.Wait > longestMCPWait {
		s.fail("mcp: wait: must be an hour at most")
	}
	for _, text := range s.texts("mcp: origin", h.MCP.Origins) {
		u, err := url.Parse(text)
		if err != nil || u.Host == "" || strings.ContainsAny(text, "*@?#") || strings.Trim(u.Path, "/") != "" {
			s.fail("mcp: origin: expected a scheme and a host, such as https://app.example.com, without a path or wildcard")
			continue
		}
		m.Origins = append(m.Origins, originOf(u))
	}
	return m
}

func isMCPPath(path string) bool {
	return isPlainPath(path) && !strings.HasPrefix(path, "/.well-known")
}

// originOf returns the origin of a URL as browsers write it.
func originOf(u *url.URL) string {
	usualPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	return strings.ToLower(u.Scheme + "://" + strings.TrimSuffix(u.Host, usualPort))
}
