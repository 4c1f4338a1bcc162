package caddymodule

import (
	"fmt"
	"net/http"

	"github.com/caddyserver/caddy/v2"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddya2a/caddy-a2a/internal/front/cli"
)

func init() {
	caddycmd.RegisterCommand(caddycmd.Command{
		Name:  "a2a",
		Short: "Calls A2A agents, checks their cards, makes configs and keys, and shows the gateway's state",
		CobraFunc: func(cmd *cobra.Command) {
			cli.AddTo(cmd, cli.Caddy{ParseDuration: caddy.ParseDuration, FindAdmin: findAdmin})
		},
	})
}

// findAdmin finds the admin API as `caddy reload` does. Where that would need a config, it takes the default address.
func findAdmin(address, configFile, adapter string) (cli.Admin, error) {
	var config []byte
	var err error
	if address == "" {
		caddy.BufferedLog() // which keeps the notes on loading out of the command's output
		config, configFile, _, err = caddycmd.LoadConfig(configFile, adapter)
	}
	if err == nil {
		address, err = caddycmd.DetermineAdminAPIAddress(address, config, configFile, adapter)
	}
	return func(method, uri string) (*http.Response, error) {
		response, err := caddycmd.AdminAPIRequest(address, method, uri, nil, nil)
		if err != nil {
			return nil, fmt.Errorf("the admin API at %s: %w", address, err)
		}
		return response, nil
	}, err
}
