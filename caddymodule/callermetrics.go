package caddymodule

import (
	"cmp"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddya2a/caddy-a2a/authn"
)

const (
	defaultMaxCallers = 100
	largestMaxCallers = 10_000
)

// callerMetrics counts for each of the first callers of an agent. It is the agent's own, so
// its series go when the option does.
type callerMetrics struct {
	agent              string
	limit              int
	requests, refusals *prometheus.CounterVec

	mu    sync.Mutex
	known map[callerLabels]bool
}

type callerLabels struct{ scheme, name string }

// These have no scheme, so that no real caller can be taken for one.
var (
	anonymousCaller = callerLabels{name: "anonymous"}
	otherCallers    = callerLabels{name: "other"}
)

func (h *Handler) callerMetrics(s *settings, agent string) *callerMetrics {
	if h.CallerMetrics == nil {
		return nil
	}
	limit := cmp.Or(h.CallerMetrics.MaxCallers, defaultMaxCallers)
	if limit < 1 || limit > largestMaxCallers {
		s.fail("caller_metrics: the number of callers must be between 1 and %d", largestMaxCallers)
	}
	return shareNew(h, []any{agent, limit}, func() *callerMetrics {
		return &callerMetrics{
			agent: agent, limit: limit, known: map[callerLabels]bool{},
			requests: counter("caller_requests_total", "Calls of each caller, whatever became of them.", "scheme", "caller"),
			refusals: counter("caller_refusals_total", "Calls of each caller that were refused, or would have been.", "scheme", "caller", "outcome"),
		}
	})
}

func (m *callerMetrics) count(caller *authn.Caller, outcome string, refused bool) {
	l := m.labelsOf(caller)
	m.requests.WithLabelValues(m.agent, l.scheme, l.name).Inc()
	if refused {
		m.refusals.WithLabelValues(m.agent, l.scheme, l.name, outcome).Inc()
	}
}

func (m *callerMetrics) labelsOf(caller *authn.Caller) callerLabels {
	if caller.Anonymous() {
		return anonymousCaller
	}
	l := callerLabels{caller.Scheme, strings.ToValidUTF8(caller.Name, "?")}
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.known[l] && len(m.known) == m.limit {
		return otherCallers
	}
	m.known[l] = true
	return l
}
