// Package cli implements the "caddy a2a" commands, with which an operator calls agents, checks and
// verifies cards, drafts a Caddyfile, generates keys and looks at a running gateway. The Caddy module
// registers them through [AddTo]. Each command takes --json, and exits with status 0 or 1.
package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
)

// Caddy is what the commands need of Caddy.
type Caddy struct {
	// ParseDuration takes the same units as a Caddyfile.
	ParseDuration func(string) (time.Duration, error)
	// FindAdmin takes the flags --address, --config and --adapter, any of which may be empty.
	FindAdmin func(address, config, adapter string) (Admin, error)
}

// AddTo adds the commands below parent.
func AddTo(parent *cobra.Command, caddy Caddy) {
	parent.Use = "a2a <command>"
	parent.Args = cobra.NoArgs
	parent.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	parent.PersistentFlags().Bool("json", false, "Print the result as JSON")
	parent.AddCommand(checkCommand(), initCommand(), verifyCommand(), keygenCommand(), apiKeyCommand(caddy.ParseDuration))
	parent.AddCommand(sendCommand(), statusCommand(caddy), tasksCommand(caddy), forgetCommand(caddy))
}

// errReported is returned by a command that has failed and already printed the reason.
var errReported = errors.New("failed")

// output is where a command prints.
type output struct {
	out, err io.Writer
	json     bool
}

// run adapts do to cobra's RunE. It passes do the command's output, and prints any error
// as text or, with --json, as JSON.
func run(do func(cmd *cobra.Command, args []string, o output) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		asJSON, _ := cmd.Flags().GetBool("json")
		o := output{cmd.OutOrStdout(), cmd.ErrOrStderr(), asJSON}
		cmd.SilenceErrors, cmd.SilenceUsage = true, true
		err := do(cmd, args, o)
		switch {
		case err == nil || errors.Is(err, errReported):
		case o.json:
			o.encode(map[string]string{"error": err.Error()})
		default:
			line(o.err, "Error: %s", strings.ReplaceAll(err.Error(), "\n", "; "))
		}
		return err
	}
}

func (o output) encode(result any) {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(result)                                       // Results are plain data.
	_, _ = io.WriteString(o.out, wire.VisibleJSON(encoded.String())) // A failure to write has nowhere to be reported.
}

// line prints one line. It replaces unprintable characters, so that text from a card
// cannot control the terminal.
func line(w io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintln(w, printable(fmt.Sprintf(format, args...)))
}

func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, text)
}
