// Package caddya2a is a Caddy gateway for A2A (Agent2Agent) agents. It serves and
// signs an agent's Agent Card, and enforces what that card says.
//
// Importing it registers the a2a and a2a_catalog directives and the "caddy a2a"
// commands:
//
//	xcaddy build --with github.com/caddya2a/caddy-a2a
//
// The options are described in package caddymodule.
package caddya2a

import _ "github.com/caddya2a/caddy-a2a/caddymodule" // registers the modules
