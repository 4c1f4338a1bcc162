package caddymodule

import (
	"cmp"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// unnamedSpan is what Caddy's tracing calls a span that the operator has given no name.
const unnamedSpan = "handler"

// describeSpan gives a span the fields of the log, and the attributes of OpenTelemetry's conventions for A2A.
func (o *observation) describeSpan(span trace.Span) {
	set := func(name, value string) {
		if value != "" {
			span.SetAttributes(attribute.String(name, value))
		}
	}
	o.result().fields(func(name, value string) { set("a2a."+name, value) })
	set("a2a.request_id", o.RequestID)
	if o.Call == nil {
		return
	}

	redact := o.handler.app.redact // A client chooses these ids.
	set("a2a.protocol.version", string(o.Call.Version))
	set("a2a.task.id", redact(cmp.Or(o.TaskID, o.Trace.TaskID)))
	set("a2a.message.id", redact(o.Trace.MessageID))
	set("gen_ai.conversation.id", redact(cmp.Or(o.Call.ContextID, o.Trace.ContextID)))
	set("gen_ai.agent.name", o.Trace.CardName)
	if state := cmp.Or(o.TaskState, o.Trace.State); state != 0 {
		set("a2a.task.state", state.String())
	}
	if _, isMethod := protocol.ParseOperation(string(o.Call.Operation)); isMethod {
		set("a2a.method.name", string(o.Call.Operation))
		if named, ok := span.(interface{ Name() string }); ok && named.Name() == unnamedSpan {
			span.SetName(string(o.Call.Operation))
		}
	}
	kind := o.AgentError
	if o.Err != nil {
		kind = o.Err.Reason
	}
	if kind != "" {
		set("error.type", string(kind))
		span.SetStatus(codes.Error, "")
	}
}
