package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddya2a/caddy-a2a/internal/gateway"
)

// This file holds what the commands for a running gateway have in common.

// Admin makes a request to Caddy's admin API. Any status of an error gives an error.
type Admin func(method, uri string) (*http.Response, error)

// adminFlags say which Caddy a command is for, and which of its agents.
type adminFlags struct {
	caddy                           Caddy
	address, config, adapter, agent string
}

func (f *adminFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&f.config, "config", "c", "", "The config file that names the admin API's address")
	cmd.Flags().StringVarP(&f.adapter, "adapter", "a", "", "The name of that file's config adapter")
	cmd.Flags().StringVar(&f.address, "address", "", "The admin API's address, if it is not that in the config")
	cmd.Flags().StringVar(&f.agent, "agent", "", "The `name` of one agent; default: all")
}

// statusWait is how long a status may take. That is well above what its probes may.
const statusWait = time.Minute

// connect finds the admin API, and returns the status of the chosen agents by name.
func (f *adminFlags) connect(probes bool) (_ Admin, agents []gateway.Status, _ error) {
	admin, err := f.caddy.FindAdmin(f.address, f.config, f.adapter)
	if err != nil {
		return nil, nil, err
	}
	done := make(chan error, 1)
	go func() {
		done <- admin.call(http.MethodGet, "/a2a/agents", url.Values{"agent": {f.agent}, "probe": {fmt.Sprint(probes)}}, &agents)
	}()
	select {
	case err = <-done:
	case <-time.After(statusWait):
		return nil, nil, fmt.Errorf("the admin API has not answered within %v", statusWait)
	}
	if err == nil && len(agents) == 0 {
		err = errors.New("the config that Caddy runs has no agent")
	}
	slices.SortFunc(agents, func(a, b gateway.Status) int { return strings.Compare(a.Name, b.Name) })
	return admin, agents, err
}

// call decodes the answer into result.
func (a Admin) call(method, path string, query url.Values, result any) error {
	response, err := a(method, path+"?"+query.Encode())
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(result); err != nil {
		return fmt.Errorf("the admin API's answer to %s cannot be read: %w", path, err)
	}
	return nil
}

// table prints rows in columns. It has to be flushed.
type table struct{ *tabwriter.Writer }

func newTable(w io.Writer, headings ...string) table {
	t := table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	t.row(headings...)
	return t
}

// row shows an empty cell as a dash.
func (t table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = printable(cell)
		if cell == "" {
			cells[i] = "-"
		}
	}
	_, _ = fmt.Fprintln(t, strings.Join(cells, "\t"))
}
