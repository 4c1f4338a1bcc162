package caddymodule

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/identity"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// observation tells Caddy of one request: in placeholders, metrics, logs and
// traces.
type observation struct {
	gateway.Record
	handler *Handler
	client  netip.Addr
	started time.Time
}

func (o *observation) placeholder(name string) (any, bool) {
	if o.Call == nil || !strings.HasPrefix(name, "http.a") {
		return nil, false
	}
	switch name {
	case "http.auth.user.id":
		return o.Caller.Name, !o.Caller.Anonymous()
	case "http.a2a.caller_id":
		return identity.CallerID(&o.Caller), true
	case "http.a2a.operation":
		return string(o.Call.Operation), true
	case "http.a2a.binding":
		return string(o.Call.Binding), true
	case "http.a2a.version":
		return string(o.Call.Version), true
	case "http.a2a.tenant":
		return o.Call.Endpoint.Tenant, true
	}
	return nil, false
}

// labels returns the request's labels. Each comes from a fixed set.
func (o *observation) labels() requestLabels {
	l := requestLabels{operation: "none", binding: "none", outcome: "ok"}
	if o.Document != "" {
		l.operation = o.Document
	} else if o.Call != nil {
		if l.binding = string(o.Call.Binding); o.Call.Operation != "" {
			l.operation = string(o.Call.Operation)
		}
	}
	if o.Err != nil {
		l.outcome = strings.ToLower(string(o.Err.Reason))
	} else if !o.Completed {
		l.outcome = "aborted"
	}
	return l
}

// fields yields what is known of the request.
func (o *observation) fields(yield func(name, value string)) {
	l := o.labels()
	add := func(name, value string) {
		if value != "" && value != "none" {
			yield(name, value)
		}
	}
	add("agent", o.handler.gateway.Name)
	add("operation", l.operation)
	add("binding", l.binding)
	if o.Call != nil {
		add("version", string(o.Call.Version))
		add("tenant", o.Call.Endpoint.Tenant)
	}
	add("caller", o.Caller.Name)
	add("scheme", o.Caller.Scheme)
	add("issuer", o.Caller.Issuer)
	if o.handler.IdentityToken != nil && !o.Caller.Anonymous() { // other gateways know the caller by this
		add("caller_id", identity.CallerID(&o.Caller))
	}
	add("task_id", o.TaskID)
	add("outcome", l.outcome)
	if o.Err != nil {
		add("reason", o.Err.Message)
		if o.Err.Cause != nil {
			add("cause", o.Err.Cause.Error())
		}
		add("rule", o.Rule)
	}
}

// MarshalLogObject implements zapcore.ObjectMarshaler.
func (o *observation) MarshalLogObject(encoder zapcore.ObjectEncoder) error {
	o.fields(encoder.AddString)
	return nil
}

func (o *observation) finish(ctx context.Context) {
	h := o.handler
	h.metrics.request(o.labels(), time.Since(o.started))
	if h.server != nil && h.server.Logs != nil {
		if extra, ok := ctx.Value(caddyhttp.ExtraLogFieldsCtxKey).(*caddyhttp.ExtraLogFields); ok {
			extra.Set(zap.Object("a2a", o))
		}
	}
	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		o.fields(func(name, value string) { span.SetAttributes(attribute.String("a2a."+name, value)) })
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
	level, message := zap.InfoLevel, "request refused"
	switch reason := o.Err.Reason; {
	case o.Call == nil: // scanners, and the wait for a first card, which has its own entry
		level = zap.DebugLevel
	case reason == protocol.AgentUnavailable || reason == protocol.AgentAuthFailed || reason == protocol.InvalidAgentResponse || reason == protocol.Unavailable:
		level, message = zap.ErrorLevel, "request failed"
	}
	// Unlike Caddy's error log, this one holds no copy of the request.
	if entry := h.logger.Check(level, message); entry != nil {
		entry.Write(zap.Stringer("client_ip", o.client), zap.Object("a2a", o))
	}
}
