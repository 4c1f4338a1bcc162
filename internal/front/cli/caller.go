package cli

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/view"
)

// This file holds the commands that act on one caller, at every agent that can know it.

// callerFlags name a caller, together with the command's arguments.
type callerFlags struct {
	adminFlags
	schemes                 []string
	issuer, claim, callerID string
	anonymous               bool
}

func (f *callerFlags) addTo(cmd *cobra.Command) {
	f.adminFlags.addTo(cmd)
	cmd.Flags().StringArrayVar(&f.schemes, "scheme", nil, "The caller's scheme, if the agents have several. A caller with several schemes at once needs this and a name for each")
	cmd.Flags().StringVar(&f.issuer, "issuer", "", "The issuer of the caller's tokens, unless its scheme has just one")
	cmd.Flags().StringVar(&f.claim, "claim", "", "Write username for a caller whose tokens have no sub")
	cmd.Flags().StringVar(&f.callerID, "caller-id", "", "The caller_id of a caller that comes with another gateway's identity token")
	cmd.Flags().BoolVar(&f.anonymous, "anonymous", false, "Names the anonymous caller, in place of a name")
}

// query returns the caller as the admin API takes it. One name may stand for two callers in two schemes, so
// it never guesses at the scheme.
func (f *callerFlags) query(cmd *cobra.Command, names []string, agents []gateway.Status) (url.Values, error) {
	if f.anonymous {
		return url.Values{"anonymous": {"true"}}, nil
	}
	if f.schemes == nil {
		for _, agent := range agents {
			f.schemes = append(f.schemes, agent.Schemes...)
		}
		slices.Sort(f.schemes)
		f.schemes = slices.Compact(f.schemes)
		if len(f.schemes) != 1 {
			return nil, fmt.Errorf("name the caller's scheme with --scheme; the agents have %q", f.schemes)
		}
	}
	if len(names) != len(f.schemes) {
		return nil, errors.New("give one caller's name, or one for each --scheme")
	}
	query := url.Values{"scheme": f.schemes, "caller": names, "claim": {f.claim}, "caller_id": {f.callerID}}
	if cmd.Flags().Changed("issuer") {
		query.Set("issuer", f.issuer)
	}
	return query, nil
}

// agentError is an agent at which a command has failed.
type agentError struct {
	Agent string `json:"agent"`
	Error string `json:"error"`
}

// atEachAgent acts at each chosen agent that stores what is wanted, and has the caller's schemes. It goes
// on after a failure at one.
func (f *callerFlags) atEachAgent(cmd *cobra.Command, names []string, stores func(gateway.Status) bool, act func(_ Admin, agent string, query url.Values) error) (failures []agentError, _ error) {
	if f.anonymous == (len(names) > 0) || f.anonymous && f.schemes != nil {
		return nil, errors.New("give the caller's name, as the log has it, or else --anonymous")
	} else if f.claim != "" && f.claim != "username" {
		return nil, errors.New("--claim takes only username")
	}
	admin, agents, err := f.connect(false)
	if err != nil {
		return nil, err
	}
	agents = slices.DeleteFunc(agents, func(agent gateway.Status) bool { return !stores(agent) })
	if len(agents) == 0 {
		return nil, errors.New("this needs an agent without `isolate_tasks off`")
	}
	query, err := f.query(cmd, names, agents)
	if err != nil {
		return nil, err
	}
	agents = slices.DeleteFunc(agents, func(agent gateway.Status) bool {
		return slices.ContainsFunc(f.schemes, func(scheme string) bool { return !slices.Contains(agent.Schemes, scheme) })
	})
	if len(agents) == 0 {
		return nil, fmt.Errorf("no agent that stores tasks has the scheme %q", strings.Join(f.schemes, " and "))
	}
	failures = []agentError{}
	for _, agent := range agents {
		query.Set("agent", agent.Name)
		if err := act(admin, agent.Name, query); err != nil {
			failures = append(failures, agentError{agent.Name, strings.TrimSpace(err.Error())})
		}
		for _, joint := range agent.JointSchemes {
			if !f.anonymous && len(joint) > len(f.schemes) && !slices.ContainsFunc(f.schemes, func(scheme string) bool { return !slices.Contains(joint, scheme) }) {
				failures = append(failures, agentError{agent.Name, fmt.Sprintf("a caller that brings the schemes %q together is known by all of them, and is left out; run this again with a --scheme and a name for each", joint)})
			}
		}
	}
	return failures, nil
}

// reportFailures prints those that the JSON does not have.
func reportFailures(o output, failures []agentError) error {
	if len(failures) == 0 {
		return nil
	}
	for _, failure := range failures {
		if !o.json {
			line(o.err, "Error: %s: %s", failure.Agent, failure.Error)
		}
	}
	return errReported
}

func tasksCommand(caddy Caddy) *cobra.Command {
	type agentsTask struct {
		Agent string `json:"agent"`
		ledger.Task
	}
	flags := callerFlags{adminFlags: adminFlags{caddy: caddy}}
	cmd := &cobra.Command{
		Use:   "tasks [--scheme <scheme>] <caller>",
		Short: "Lists a caller's tasks at all agents",
		Long:  "Lists a caller's tasks as the running gateway last saw them. It does not ask the agents.",
		RunE: run(func(cmd *cobra.Command, args []string, o output) error {
			tasks := []agentsTask{}
			failures, err := flags.atEachAgent(cmd, args, func(s gateway.Status) bool { return s.IsolatesTasks }, func(admin Admin, agent string, query url.Values) error {
				var own []ledger.Task
				err := admin.call(http.MethodGet, "/a2a/tasks", query, &own)
				for _, task := range own {
					tasks = append(tasks, agentsTask{agent, task})
				}
				return err
			})
			switch {
			case err != nil:
				return err
			case o.json:
				o.encode(struct {
					Tasks  []agentsTask `json:"tasks"`
					Errors []agentError `json:"errors"`
				}{tasks, failures})
			default:
				t := newTable(o.out, "AGENT", "TASK", "STATE", "UPDATED", "CONTEXT", "TENANT")
				for _, task := range tasks {
					updated := ""
					if !task.Updated.IsZero() {
						updated = task.Updated.Format(time.RFC3339)
					}
					t.row(task.Agent, task.ID, view.StateName(view.JSONValue([]byte(strconv.Quote(task.State))).State()), updated, task.ContextID, task.Tenant)
				}
				_ = t.Flush()
			}
			return reportFailures(o, failures)
		}),
	}
	flags.addTo(cmd)
	return cmd
}

func forgetCommand(caddy Caddy) *cobra.Command {
	type forgotten struct {
		Agent string `json:"agent"`
		Tasks int    `json:"forgotten_tasks"`
	}
	flags := callerFlags{adminFlags: adminFlags{caddy: caddy}}
	cmd := &cobra.Command{
		Use:   "forget [--scheme <scheme>] <caller>",
		Short: "Forgets a caller at all agents",
		Long:  "Takes all tasks, contexts, push configs and links from a caller, so that its name can go to someone else. This cannot be undone. Revoke the caller's credential first.",
		RunE: run(func(cmd *cobra.Command, args []string, o output) error {
			results := []forgotten{}
			failures, err := flags.atEachAgent(cmd, args, func(s gateway.Status) bool { return s.HasRecords }, func(admin Admin, agent string, query url.Values) error {
				result := forgotten{Agent: agent}
				if err := admin.call(http.MethodPost, "/a2a/forget", query, &result); err != nil {
					return err
				}
				results = append(results, result)
				return nil
			})
			switch {
			case err != nil:
				return err
			case o.json:
				o.encode(struct {
					Agents []forgotten  `json:"agents"`
					Errors []agentError `json:"errors"`
				}{results, failures})
			default:
				t := newTable(o.out, "AGENT", "TASKS FORGOTTEN")
				for _, result := range results {
					t.row(result.Agent, strconv.Itoa(result.Tasks))
				}
				_ = t.Flush()
			}
			if len(results) > 0 && !slices.ContainsFunc(results, func(result forgotten) bool { return result.Tasks > 0 }) {
				line(o.err, "Warning: this caller had no task. If it should have, compare its name, scheme and issuer with the log.")
			}
			return reportFailures(o, failures)
		}),
	}
	flags.addTo(cmd)
	return cmd
}
