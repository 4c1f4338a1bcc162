package caddymodule

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/step/identity"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// observation tells Caddy of one request: in placeholders, metrics, logs and
// traces.
type observation struct {
	gateway.Record
	handler *Handler
	client  netip.Addr
	started time.Time
	// reported counts the entries of WouldRefuse that have been logged.
	reported int
}

// labels returns the request's labels. Each comes from a fixed set.
func (o *observation) labels() requestLabels {
	l := requestLabels{operation: "none", binding: "none", outcome: "ok"}
	if o.Document != "" {
		l.operation = o.Document
	} else if o.Call != nil {
		l.binding = o.binding()
		if o.Call.Operation != "" {
			l.operation = string(o.Call.Operation)
		}
	}
	switch {
	case o.Err != nil:
		l.outcome = label(o.Err.Reason)
	case len(o.WouldRefuse) > 0:
		l.outcome = wouldRefuse
	case !o.Completed:
		l.outcome = "aborted"
	}
	return l
}

// binding returns how the request came, or "" if it matched no interface.
func (o *observation) binding() string {
	switch {
	case o.MCP:
		return "MCP"
	case o.Call == nil:
		return ""
	}
	return string(o.Call.Binding)
}

// wouldRefuse is the outcome of a request that only report_only has let through.
const wouldRefuse = "would_refuse"

// label returns a kind of error as the log and the metrics have it.
func label(kind protocol.Reason) string { return strings.ToLower(string(kind)) }

// entry is a request as one line of the log tells of it.
type entry struct {
	*observation
	outcome string
	// refusal has no error for a request that has met none.
	refusal rules.Refusal
}

// result returns the entry for a request that has ended.
func (o *observation) result() entry {
	e := entry{o, o.labels().outcome, rules.Refusal{Rule: o.Rule, Err: o.Err}}
	if e.outcome == wouldRefuse {
		e.refusal = o.WouldRefuse[0]
	}
	return e
}

// fields yields what is known of the request.
func (e entry) fields(yield func(name, value string)) {
	l := e.labels()
	add := func(name, value string) {
		if value != "" && value != "none" {
			yield(name, value)
		}
	}
	// Some values come from the client, or quote it.
	addQuoted := func(name, value string) { add(name, e.handler.app.redact(value)) }
	add("agent", e.handler.gateway.Name)
	add("operation", l.operation)
	add("binding", l.binding)
	addQuoted("mcp_method", e.MCPMethod)
	if e.Call != nil {
		add("version", string(e.Call.Version))
		addQuoted("tenant", e.Call.Endpoint.Tenant)
	}
	add("caller", e.Caller.Name)
	add("scheme", e.Caller.Scheme)
	add("issuer", e.Caller.Issuer)
	add("key_id", e.Caller.KeyID())
	if e.handler.IdentityToken != nil && !e.Caller.Anonymous() { // other gateways know the caller by this
		add("caller_id", identity.CallerID(&e.Caller))
	}
	addQuoted("task_id", e.TaskID)
	addQuoted("file", e.File)
	if e.TaskState != 0 {
		add("task_state", view.StateName(e.TaskState))
	}
	if e.Repeat {
		add("repeat", "true")
	}
	add("outcome", e.outcome)
	if err := e.refusal.Err; err != nil {
		if e.outcome == wouldRefuse {
			add("refusal", label(err.Reason))
		}
		addQuoted("reason", err.Error())
		if err.Cause != nil {
			addQuoted("cause", err.Cause.Error())
		}
		add("rule", e.refusal.Rule)
	}
	add("agent_error", label(e.AgentError))
}

// MarshalLogObject implements zapcore.ObjectMarshaler.
func (e entry) MarshalLogObject(encoder zapcore.ObjectEncoder) error {
	e.fields(encoder.AddString)
	return nil
}

// log writes to the gateway's own log. Unlike Caddy's error log, that holds no copy of the request.
func (e entry) log(level zapcore.Level, message string) {
	if line := e.handler.logger.Check(level, message); line != nil {
		line.Write(zap.Stringer("client_ip", e.client), zap.String("request_id", e.RequestID), zap.Object("a2a", e))
	}
}

// report logs and counts what rules would have refused since it was last called.
func (o *observation) report() {
	for _, refusal := range o.WouldRefuse[o.reported:] {
		wouldRefusals.WithLabelValues(o.handler.gateway.Name, refusal.Rule, label(refusal.Err.Reason)).Inc()
		level := zap.InfoLevel
		if errors.Is(refusal.Err, store.ErrFailed) {
			level = zap.ErrorLevel
			o.handler.metrics.storeErrors.Inc()
		}
		entry{o, wouldRefuse, refusal}.log(level, "request would be refused")
	}
	o.reported = len(o.WouldRefuse)
}

func (o *observation) finish(ctx context.Context) {
	o.report()
	o.count()
	if server := o.handler.server; server != nil && server.Logs != nil {
		if extra, ok := ctx.Value(caddyhttp.ExtraLogFieldsCtxKey).(*caddyhttp.ExtraLogFields); ok {
			extra.Set(zap.Object("a2a", o.result()))
			if o.RequestID != "" {
				extra.Set(zap.String("request_id", o.RequestID))
			}
		}
	}
	if o.Trace != nil {
		o.describeSpan(trace.SpanFromContext(ctx))
	}

	switch {
	case o.AgentError != "":
		o.result().log(zap.InfoLevel, "the agent answered with an error")
	case o.Err == nil:
	case o.Call == nil: // scanners, and the wait for a first card, which has its own entry
		o.result().log(zap.DebugLevel, "request refused")
	case o.Failed():
		o.result().log(zap.ErrorLevel, "request failed")
	default:
		o.result().log(zap.InfoLevel, "request refused")
	}
}

// count adds a request that has ended to the metrics.
func (o *observation) count() {
	h, l := o.handler, o.labels()
	h.metrics.request(l, time.Since(o.started))
	h.gateway.Recent.Note(&o.Record)
	if h.callers != nil && o.Call != nil && o.Call.Operation != protocol.Notification { // which the agent makes
		h.callers.count(&o.Caller, l.outcome, l.outcome == wouldRefuse || o.Err != nil && !o.Failed())
	}
	if o.Repeat {
		repeats.WithLabelValues(h.gateway.Name).Inc()
	}
	if o.AgentError != "" {
		agentErrors.WithLabelValues(h.gateway.Name, l.operation, label(o.AgentError)).Inc()
	}
	if o.Err == nil {
		return
	}
	if kind := authn.FailureKind(o.Err); kind != "" {
		authFailures.WithLabelValues(h.gateway.Name, kind).Inc()
	}
	if errors.Is(o.Err, store.ErrFailed) {
		h.metrics.storeErrors.Inc()
	}
	if o.Err.Reason == protocol.AgentAuthFailed {
		h.metrics.agentAuthRefusals.Inc()
	}
}
