package caddymodule

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddya2a/caddy-a2a/guardservice"
	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/push"
	"github.com/caddya2a/caddy-a2a/internal/step/guard"
	"github.com/caddya2a/caddy-a2a/internal/view"
)

const metricPrefix = "caddy_a2a_"

func counter(name, help string, labels ...string) *prometheus.CounterVec {
	return prometheus.NewCounterVec(prometheus.CounterOpts{Name: metricPrefix + name, Help: help}, append([]string{"agent"}, labels...))
}

// These are registered anew with each config, so they count on across reloads.
var (
	requests  = counter("requests_total", "Requests, by how the gateway dealt with them.", "operation", "binding", "outcome")
	durations = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: metricPrefix + "request_duration_seconds", Help: "Time from a request's arrival to the end of its answer.",
		Buckets: []float64{.001, .005, .025, .1, .25, 1, 2.5, 10, 30, 120, 600},
	}, []string{"agent", "operation", "binding", "outcome"})
	authFailures      = counter("auth_failures_total", "Requests refused for their credentials or scopes.", "reason")
	cardErrors        = counter("card_refresh_errors_total", "Card refreshes that failed or were refused.")
	cardChanges       = counter("card_changes_total", "Changes of the agent's card.", "outcome")
	keySetErrors      = counter("key_set_errors_total", "Failed calls to identity providers, key sets without a usable key, and key files that could not be read.")
	signingKeyErrors  = counter("signing_key_errors_total", "Failures to load, rotate or use a signing key.")
	storeErrors       = counter("store_errors_total", "Requests that failed because the store did, or would have but for report_only.")
	agentAuthErrors   = counter("agent_auth_errors_total", "Failed attempts to obtain a credential for the agent.")
	agentAuthRefusals = counter("agent_auth_refusals_total", "Requests that failed because the agent refused the gateway's credential.")
	agentErrors       = counter("agent_errors_total", "Calls that the agent answered with an error, as far as the gateway sees it.", "operation", "kind")
	wouldRefusals     = counter("would_refuse_total", "Requests that a rule would have refused, but for report_only.", "rule", "refusal")
	repeats           = counter("repeats_total", "Sends that repeated an earlier one, and did not reach the agent.")
	finishedTasks     = counter("finished_tasks_total", "Tasks that the gateway has seen end, each once.", "state")
	notifications     = counter("notifications_total", "Push notifications, by what has become of them. Each try that fails counts as failed.", "outcome")
	relayErrors       = counter("relay_errors_total", "Failed attempts to open the store or the key for push notifications.")
	guardFindings     = counter("guard_findings_total", "Values that guards have found, also under report_only.", "guard", "kind", "direction")
	guardFailures     = counter("guard_failures_total", "Calls to a guard's service that failed, or whose answer made no sense.", "guard")
	auditErrors       = prometheus.NewCounter(prometheus.CounterOpts{Name: metricPrefix + "audit_errors_total", Help: "Writes to an audit record that failed."})
	auditLosses       = prometheus.NewCounter(prometheus.CounterOpts{Name: metricPrefix + "audit_lost_total", Help: "Entries that found no room while an audit record could not be written."})

	waiting     = prometheus.NewDesc(metricPrefix+"waiting_notifications", "Push notifications that wait in the store.", []string{"agent"}, nil)
	longestWait = prometheus.NewDesc(metricPrefix+"notification_wait_seconds", "How long the oldest push notification has waited.", []string{"agent"}, nil)
	inFlight    = prometheus.NewDesc(metricPrefix+"open_calls", "Calls that are in flight now, streams included.", []string{"agent"}, nil)
	mostTasks   = prometheus.NewDesc(metricPrefix+"most_tasks", "How near to max_tasks the fullest caller is, in tasks and contexts or in KiB of encrypted records.", []string{"agent"}, nil)
	maxTasks    = prometheus.NewDesc(metricPrefix+"max_tasks", "The most tasks and contexts that a caller may have.", []string{"agent"}, nil)
	openStreams = prometheus.NewDesc(metricPrefix+"open_streams", "Streams that are open now.", []string{"agent"}, nil)
	cardAge     = prometheus.NewDesc(metricPrefix+"card_age_seconds", "Time since the card's source was last read and found good.", []string{"agent"}, nil)
	ready       = prometheus.NewDesc(metricPrefix+"ready", "1 if a card is in force.", []string{"agent"}, nil)
	reportOnly  = prometheus.NewDesc(metricPrefix+"report_only", "1 if any rule is not enforced.", []string{"agent"}, nil)
	keyExpiry   = prometheus.NewDesc(metricPrefix+"next_key_expiry_timestamp_seconds", "When the next of a scheme's API keys ends.", []string{"agent", "scheme"}, nil)
)

func registerMetrics(registry *prometheus.Registry, a *app) error {
	var errs []error
	for _, c := range []prometheus.Collector{requests, durations, authFailures, cardErrors, cardChanges, keySetErrors, signingKeyErrors, storeErrors, agentAuthErrors, agentAuthRefusals, agentErrors, wouldRefusals, repeats, finishedTasks, notifications, relayErrors, guardFindings, guardFailures, auditErrors, auditLosses, prometheus.CollectorFunc(a.collect)} {
		errs = append(errs, registry.Register(c))
	}
	return errors.Join(errs...)
}

// collect reads the agents' state, and their callers' series, when they are scraped.
func (a *app) collect(out chan<- prometheus.Metric) {
	for _, h := range a.agents() {
		status := h.gateway.Status(context.Background(), nil)
		gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, append([]string{status.Name}, labels...)...)
		}
		gauge(reportOnly, float64(min(len(status.ReportOnly), 1)))
		for scheme, end := range status.NextKeyExpiry {
			gauge(keyExpiry, float64(end.Unix()), scheme)
		}
		if status.MaxTasks > 0 {
			gauge(mostTasks, float64(status.MostTasks))
			gauge(maxTasks, float64(status.MaxTasks))
		}
		if status.Notifications != nil {
			gauge(waiting, float64(status.Notifications.Waiting))
			gauge(longestWait, status.Notifications.OldestSeconds)
		}
		gauge(inFlight, float64(status.OpenCalls))
		gauge(openStreams, float64(status.OpenStreams))
		if status.Card.InForce {
			gauge(ready, 1)
			gauge(cardAge, status.Card.AgeSeconds)
		} else {
			gauge(ready, 0)
		}
	}
	collected := map[string]bool{} // two handlers may stand before one agent
	for _, h := range a.handlers {
		if m := h.callers; m != nil && !collected[m.agent] {
			collected[m.agent] = true
			m.requests.Collect(out)
			m.refusals.Collect(out)
		}
	}
}

type requestLabels struct{ operation, binding, outcome string }

type requestSeries struct {
	count    prometheus.Counter
	duration prometheus.Observer
}

// agentMetrics holds one agent's series, to spare each request their lookup.
type agentMetrics struct {
	name              string
	storeErrors       prometheus.Counter
	agentAuthRefusals prometheus.Counter
	faults            map[gateway.Fault]prometheus.Counter
	finished          map[view.State]prometheus.Counter
	outcomes          map[push.Outcome]prometheus.Counter

	mu     sync.RWMutex
	series map[requestLabels]requestSeries
	// kinds has those that guards have found. Services choose theirs, so they are bounded.
	kinds map[string]bool
}

func newAgentMetrics(name string) *agentMetrics {
	// A series has to exist before its first increase, or an alert would miss that.
	finished := map[view.State]prometheus.Counter{}
	for _, state := range []view.State{view.Completed, view.Failed, view.Canceled, view.Rejected} {
		finished[state] = finishedTasks.WithLabelValues(name, view.StateName(state))
	}
	outcomes := map[push.Outcome]prometheus.Counter{}
	for _, outcome := range push.Outcomes {
		outcomes[outcome] = notifications.WithLabelValues(name, string(outcome))
	}
	for _, outcome := range cardOutcomes {
		cardChanges.WithLabelValues(name, outcome)
	}
	return &agentMetrics{
		name: name, storeErrors: storeErrors.WithLabelValues(name), agentAuthRefusals: agentAuthRefusals.WithLabelValues(name),
		series: map[requestLabels]requestSeries{}, kinds: map[string]bool{}, finished: finished, outcomes: outcomes,
		faults: map[gateway.Fault]prometheus.Counter{
			gateway.CardFault:       cardErrors.WithLabelValues(name),
			gateway.KeySetFault:     keySetErrors.WithLabelValues(name),
			gateway.SigningKeyFault: signingKeyErrors.WithLabelValues(name),
			gateway.RelayFault:      relayErrors.WithLabelValues(name),
			gateway.AgentAuthFault:  agentAuthErrors.WithLabelValues(name),
		},
	}
}

func (m *agentMetrics) fault(kind gateway.Fault) { m.faults[kind].Inc() }

// cardOutcomes names a change of the card by whether it is accepted.
var cardOutcomes = map[bool]string{true: "accepted", false: "refused"}

func (m *agentMetrics) cardChange(accepted bool) {
	cardChanges.WithLabelValues(m.name, cardOutcomes[accepted]).Inc()
}

func (m *agentMetrics) finishedTask(state view.State) { m.finished[state].Inc() }

func (m *agentMetrics) notifications(outcome push.Outcome, count int) {
	m.outcomes[outcome].Add(float64(count))
}

const maxKinds = 200

func (m *agentMetrics) guardFindings(direction guardservice.Direction, found guard.Finding, count int) {
	m.mu.Lock()
	if len(m.kinds) < maxKinds {
		m.kinds[found.Kind] = true
	} else if !m.kinds[found.Kind] {
		found.Kind = "other"
	}
	m.mu.Unlock()
	guardFindings.WithLabelValues(m.name, found.Guard, found.Kind, string(direction)).Add(float64(count))
}

func (m *agentMetrics) guardFailure(name string) { guardFailures.WithLabelValues(m.name, name).Inc() }

// expectGuards makes the series of their failures, so that an alert sees the first.
func (m *agentMetrics) expectGuards(guards []Guard) {
	for _, g := range guards {
		guardFailures.WithLabelValues(m.name, g.Name)
	}
}

func (m *agentMetrics) request(l requestLabels, took time.Duration) {
	m.mu.RLock()
	series, ok := m.series[l]
	m.mu.RUnlock()
	if !ok {
		values := []string{m.name, l.operation, l.binding, l.outcome}
		series = requestSeries{requests.WithLabelValues(values...), durations.WithLabelValues(values...)}
		m.mu.Lock()
		m.series[l] = series
		m.mu.Unlock()
	}
	series.count.Inc()
	series.duration.Observe(took.Seconds())
}
