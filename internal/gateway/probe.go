package gateway

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/google/uuid"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file finds out whether the agent and the store answer. It does so only when the operator asks,
// since a call can wake a hosted agent, and cost money.

// State is what a probe has found.
type State string

// The states of the agent and the store.
const (
	Up   State = "up"
	Down State = "down"
	// Unknown is the state of an agent whose probe was refused, or has met an error that may be only its own.
	Unknown State = "unknown"
	// Unused is the state of a store that the config does not need.
	Unused State = "unused"
)

// Finding is the result of a probe.
type Finding struct {
	State State `json:"state"`
	// Why is empty if the state is Up or Unused.
	Why string `json:"why,omitempty"`
}

// probeWait is how long the agent and the store may take to answer.
const probeWait = 5 * time.Second

var noAnswer = Finding{Down, "it has not answered within " + probeWait.String()}

// Prober brings a request for one of the agent's own interfaces to [Gateway.Probe], by the way that a
// client's would take.
type Prober func(context.Context, *protocol.Endpoint) Finding

// probeAgent returns the worst finding among the tenants, which may each have an upstream of their own.
func (g *Gateway) probeAgent(ctx context.Context, probe Prober) Finding {
	s := g.inForce()
	if s == nil {
		return Finding{Unknown, "it has no card that says where to ask"}
	}
	worst := Finding{State: Up}
	for _, endpoint := range s.AgentInterfaces() {
		found := inTime(ctx, func(ctx context.Context) Finding { return probe(ctx, endpoint) })
		if found.State == Unknown && g.Recent.agentFails.Load() {
			found = Finding{Down, "it has failed the last call, and " + found.Why}
		}
		if found.State != Up && endpoint.Tenant != "" {
			found.Why = fmt.Sprintf("for the tenant %q, %s", endpoint.Tenant, found.Why)
		}
		switch found.State {
		case Down:
			return found
		case Unknown:
			worst = found
		}
	}
	return worst
}

// inTime returns a probe's finding, or noAnswer.
func inTime(ctx context.Context, probe func(context.Context) Finding) Finding {
	ctx, stop := upstream.Within(ctx, probeWait)
	defer stop()
	found := make(chan Finding, 1)
	go func() { found <- probe(ctx) }()
	select {
	case finding := <-found:
		if ctx.Err() == nil {
			return finding
		}
	case <-ctx.Done():
	}
	return noAnswer
}

// Probe asks the agent for a task that does not exist, with the gateway's credential and in no caller's name.
// No rule applies to that, and it leaves no trace in the store or the audit record.
func (g *Gateway) Probe(w http.ResponseWriter, r *http.Request, endpoint *protocol.Endpoint, record *Record, next upstream.Next) Finding {
	record.RequestID, record.TaskID = identifyRequest(r), uuid.NewString()
	record.Call = &protocol.Call{Operation: protocol.GetTask, Binding: endpoint.Binding, Version: endpoint.Version, Endpoint: *endpoint, TaskID: record.TaskID}
	x := g.newExchange(r.Context(), w, g.inForce(), record.Call, record, next)
	x.openAccount("probe", r)
	var agent upstream.Upstream = lastStop{x}
	if !g.rules.NeedsToken {
		agent = x.chain(lastSteps, agent)
	}
	watched := &statusWatcher{Upstream: agent}
	request, err := x.request.DeriveGetTask("", -1)
	if err == nil {
		err = upstream.Ask(watched, request, func(*view.Message) *protocol.Error { return nil })
	}
	// Over HTTP+JSON, a bare 404 may be about the task.
	status := watched.attempt.Head.Status
	lacksEndpoint := endpoint.Binding != protocol.REST && (status == http.StatusNotFound || status == http.StatusMethodNotAllowed)
	return judge(err, lacksEndpoint || status >= http.StatusOK && status < http.StatusBadRequest)
}

// statusWatcher is a step that notes the HTTP status of the response.
type statusWatcher struct {
	upstream.Upstream
	attempt upstream.Attempt
}

func (s *statusWatcher) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	s.attempt.Receiver = to
	return s.Upstream.Do(request, &s.attempt)
}

// judge tells from the error of a probe, which may be nil, whether a call would get through. mustBeA2A says that no
// agent gives the response's status to anything but an A2A message.
func judge(err *protocol.Error, mustBeA2A bool) Finding {
	if err == nil {
		return Finding{State: Up}
	}
	why := cmp.Or(err.Cause, err.ForLog()).Error()
	switch err.Reason {
	case protocol.AgentUnavailable, protocol.AgentAuthFailed, protocol.Unavailable:
		return Finding{Down, why}
	case protocol.Unauthenticated, protocol.Unauthorized: // which a policy service may say as well as the agent
		return Finding{Unknown, "a call in no caller's name is refused with " + string(err.Reason)}
	}
	switch {
	case err.FromAgent && err.Reason != protocol.Internal:
		return Finding{State: Up}
	case !err.FromAgent && mustBeA2A:
		return Finding{Down, "its answer is no A2A: " + why}
	}
	return Finding{Unknown, "its answer to GetTask does not tell: " + why}
}

func (g *Gateway) probeStore(ctx context.Context) Finding {
	if !isClosed(g.started) {
		return Finding{Unknown, "it has not been opened yet"}
	}
	var check func(context.Context) error
	switch redis, isRedis := g.counter.(*store.Redis); {
	case g.HasRecords():
		check = g.book().Store.Check
	case g.relays(g.inForce()):
		check = func(context.Context) error {
			_, err := g.relay.get()
			return err
		}
	case isRedis:
		check = redis.Ping
	default:
		return Finding{State: Unused}
	}
	return inTime(ctx, func(ctx context.Context) Finding {
		if err := check(ctx); err != nil {
			return Finding{Down, err.Error()}
		}
		return Finding{State: Up}
	})
}
