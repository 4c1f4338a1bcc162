// Package cli holds the "caddy a2a" commands. Each takes --json, and exits with
// status 0 or 1.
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
)

// AddTo adds the commands below parent. They read durations as a Caddyfile does.
func AddTo(parent *cobra.Command, parseDuration func(string) (time.Duration, error)) {
	parent.Use = "a2a <command>"
	parent.Args = cobra.NoArgs
	parent.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	parent.PersistentFlags().Bool("json", false, "Print the result as JSON")
	parent.AddCommand(checkCommand(), initCommand(), verifyCommand(), keygenCommand(), apiKeyCommand(parseDuration))
}

// errReported fails a command that has already said why.
var errReported = errors.New("failed")

// output is where a command prints.
type output struct {
	out, err io.Writer
	json     bool
}

// run gives a command its output, and prints its error in the chosen form.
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
	encoder := json.NewEncoder(o.out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(result) // with no output there is nobody to tell
}

// line prints one line. Text from a card cannot control the terminal.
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
