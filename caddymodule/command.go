package caddymodule

import (
	"github.com/caddyserver/caddy/v2"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddya2a/caddy-a2a/internal/front/cli"
)

func init() {
	caddycmd.RegisterCommand(caddycmd.Command{
		Name:      "a2a",
		Short:     "Checks and verifies A2A Agent Cards, and makes configs and keys",
		CobraFunc: func(cmd *cobra.Command) { cli.AddTo(cmd, caddy.ParseDuration) },
	})
}
