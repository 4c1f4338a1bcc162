package harness

import (
	"strconv"
	"strings"
	"testing"
)

// Listed is an agent below a prefix, with its card in a file.
func Listed(t *testing.T, a *Agent, prefix string, card Fields, options string) string {
	guarded := Guard("card " + WriteFile(t, a.CardWith(card)) + "\npublic_url http://ADDRESS/" + prefix + "\n" + options)
	return "handle_path /" + prefix + "/* {\n" + guarded + Proxy(a.Address) + "}\n"
}

// Status is what tests read of an agent in the admin API.
type Status struct {
	Ready bool
	Card  struct {
		Version    string
		Stale      bool
		LastError  string  `json:"last_error"`
		AgeSeconds float64 `json:"age_seconds"`
	}
	Providers map[string]struct {
		OK     bool
		KeyIDs []string `json:"key_ids"`
	}
	SigningKeys []string `json:"signing_keys"`
	OpenStreams int      `json:"open_streams"`
	ReportOnly  []string `json:"report_only"`
}

// Status returns that of the first agent.
func (c *Caddy) Status() Status {
	c.T.Helper()
	var all []Status
	c.AdminCall("GET", "/a2a/agents", "").Decode(c.T, &all)
	return all[0]
}

func (c *Caddy) Refresh() Answer { return c.AdminCall("POST", "/a2a/refresh", "") }

// Listed returns the ids on the first page of a caller's list.
func (c *Caddy) Listed(headers ...string) (ids []string) {
	c.T.Helper()
	var body struct {
		Result struct{ Tasks []struct{ ID string } }
	}
	c.RPC("ListTasks", `{"pageSize":100}`, headers...).Expect(c.T, 200, "totalSize").Decode(c.T, &body)
	for _, task := range body.Result.Tasks {
		ids = append(ids, task.ID)
	}
	return ids
}

// Metric returns the value of a series, or -1 if there is none.
func (c *Caddy) Metric(series string) float64 {
	for line := range strings.Lines(c.AdminCall("GET", "/metrics", "").Body) {
		if text, ok := strings.CutPrefix(line, series+" "); ok {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			Must(c.T, err)
			return value
		}
	}
	return -1
}

// WouldRefuse returns how many requests a rule would have refused in one way.
func (c *Caddy) WouldRefuse(rule, refusal string) float64 {
	return c.Metric(`caddy_a2a_would_refuse_total{agent="a",refusal="` + refusal + `",rule="` + rule + `"}`)
}
