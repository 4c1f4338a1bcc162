package gateway

import (
	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/guardservice"
	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/step/guard"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file holds the guards' steps, and tells the operator of their findings.

func guardRequests(x *exchange, next upstream.Upstream) upstream.Upstream {
	if len(x.gateway.requestGuards) == 0 || x.record.Call.Operation == protocol.Extension {
		return next
	}
	return &guard.Requests{
		Next: next, Checks: x.checks(guardservice.Request, x.gateway.requestGuards),
		OnRefusal: x.recordRefusal,
	}
}

func guardResponses(x *exchange, next upstream.Upstream) upstream.Upstream {
	call := x.record.Call
	if len(x.gateway.responseGuards) == 0 || call.Operation == protocol.Extension {
		return next
	}
	checks := x.checks(guardservice.Response, x.gateway.responseGuards)
	if call.Operation != protocol.Notification {
		return &guard.Responses{Next: next, Checks: checks, Client: call}
	}
	checks.Report = func(found guard.Findings) {
		x.onStored = append(x.onStored, func() { x.reportFindings(guardservice.Response, found) })
	}
	checks.OnWithheld = func(refusal *protocol.Error) { x.onStored = append(x.onStored, func() { x.recordWithheld(refusal) }) }
	s := &guard.Notifications{Next: next, Checks: checks}
	if x.held != nil {
		s.State, s.Due, s.IsOver = &x.held.State, &x.held.Due, x.held.IsOver
	}
	return s
}

func (x *exchange) checks(direction guardservice.Direction, guards guard.Guards) guard.Checks {
	g, record := x.gateway, x.record
	return guard.Checks{
		Guards: guards, Timing: g.GuardTiming, ReportsOnly: !g.enforces(rules.Guard),
		Call:       guardservice.Call{Direction: direction, Agent: g.Name, Caller: record.Caller.Name, RequestID: record.RequestID, ContextID: record.Call.ContextID},
		Refuse:     func(refusal *protocol.Error) *protocol.Error { return record.Refuse(rules.Guard, refusal) },
		Report:     func(found guard.Findings) { x.reportFindings(direction, found) },
		OnWithheld: x.recordWithheld,
		OnFailure: func(name string, err error) {
			g.OnGuardFailure(name)
			g.logFault("guard_service_failed", "the service of the guard "+name+" has failed", err)
		},
	}
}

func (x *exchange) reportFindings(direction guardservice.Direction, found guard.Findings) {
	g, record := x.gateway, x.record
	for finding, count := range found {
		g.OnFindings(direction, finding, count)
		action := "redact"
		if finding.Refuses {
			action = "refuse"
		}
		g.Logger.Info("a guard has found content", zap.String("event", "guard_finding"),
			zap.String("request_id", record.RequestID), zap.String("caller", record.Caller.Name), zap.String("operation", string(record.Call.Operation)),
			zap.String("guard", finding.Guard), zap.String("kind", finding.Kind), zap.String("direction", string(direction)), zap.Int("count", count),
			zap.String("action", action), zap.Bool("enforced", g.enforces(rules.Guard)))
	}
}
