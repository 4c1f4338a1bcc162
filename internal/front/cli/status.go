package cli

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/caddya2a/caddy-a2a/internal/gateway"
)

// Versions are those of a running gateway.
type Versions struct {
	Module string `json:"version"`
	Caddy  string `json:"caddy_version"`
}

func statusCommand(caddy Caddy) *cobra.Command {
	flags := adminFlags{caddy: caddy}
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Shows the state of each agent, and fails if anything is unhealthy",
		Long:  "Has the running gateway ask each agent and its store whether they answer, and prints one line for each agent. Standard error says what is wrong.",
		Args:  cobra.NoArgs,
		RunE: run(func(_ *cobra.Command, _ []string, o output) error {
			admin, agents, err := flags.connect(true)
			var versions Versions
			if err == nil {
				err = admin.call(http.MethodGet, "/a2a/version", nil, &versions)
			}
			if err != nil {
				return err
			}
			healthy := !slices.ContainsFunc(agents, func(agent gateway.Status) bool { return len(agent.Problems) > 0 })
			if o.json {
				o.encode(struct {
					Versions
					Healthy bool             `json:"healthy"`
					Agents  []gateway.Status `json:"agents"`
				}{versions, healthy, agents})
			} else {
				printStatus(o, versions, agents)
			}
			if !healthy {
				return errReported
			}
			return nil
		}),
	}
	flags.addTo(cmd)
	return cmd
}

func printStatus(o output, versions Versions, agents []gateway.Status) {
	line(o.out, "caddy-a2a %s in Caddy %s. Refusals and failures are those of the last %.0f minutes.", versions.Module, versions.Caddy, gateway.RecentSpan.Minutes())
	t := newTable(o.out, "NAME", "CARD", "AGENT", "STORE", "PROVIDER", "CALLS", "REFUSED", "FAILED", "NOTIFICATIONS", "ONLY REPORTED")
	for _, a := range agents {
		waiting, reported := "", strings.Join(a.ReportOnly, ",")
		if a.Notifications != nil {
			waiting = strconv.Itoa(a.Notifications.Waiting)
		}
		if reported != "" {
			reported += " (" + strconv.Itoa(a.Recent.WouldRefuse) + ")"
		}
		t.row(a.Name, cardState(a.Card), string(a.Agent.State), string(a.Store.State), providerState(a),
			strconv.Itoa(a.OpenCalls), strconv.Itoa(a.Recent.Refusals), strconv.Itoa(a.Recent.Failures), waiting, reported)
	}
	_ = t.Flush()
	for _, a := range agents {
		for _, problem := range a.Problems {
			line(o.err, "%s: %s", a.Name, strings.ReplaceAll(problem, "\n", "; "))
		}
		if a.Agent.State == gateway.Unknown && a.Card.InForce {
			line(o.err, "%s: whether the agent is up is not known: %s", a.Name, a.Agent.Why)
		}
	}
}

func cardState(card gateway.CardStatus) string {
	switch {
	case !card.InForce:
		return "none"
	case card.Stale:
		return "stale"
	case card.ETag == "":
		return "unsigned"
	case card.LastError != "":
		return "old"
	}
	return "ok"
}

// providerState returns "" for an agent whose schemes need neither a provider nor a file.
func providerState(agent gateway.Status) (state string) {
	for _, health := range agent.Providers {
		if !health.OK {
			return "failing"
		}
		state = "ok"
	}
	return state
}
