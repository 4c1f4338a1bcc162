package credential

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"

	"github.com/caddya2a/caddy-a2a/agentauth"
	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Step performs calls with the gateway's credential, and never without. If the agent
// refuses that, it renews the credential. It then tries once more, provided that the
// credential has changed, and that the agent cannot have run the call.
type Step struct {
	Next   upstream.Upstream
	Keeper *Keeper
	// Caller must have a token if the keeper acts as the caller.
	Caller *authn.Caller
	// Policy makes the challenge for a caller who has to log in again.
	Policy *authn.Policy
}

// Do implements [upstream.Upstream].
func (u *Step) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	holder := u.Keeper.own()
	if u.Keeper.ActsAsCaller() {
		holder = u.Keeper.forCaller(u.Caller.Token())
	}
	ctx := request.HTTP.Context()
	credential, err := holder.get(ctx, nil)
	if err != nil {
		return u.unavailable(fmt.Errorf("%w: %w", upstream.ErrNotSent, err))
	}
	call := &call{Request: request, agent: u.Next, to: to, release: func() {}}
	if request.Body != nil {
		call.body = request.Body.Keep()
		call.release = sync.OnceFunc(call.body.Release)
	}
	defer call.release()

	first, failure := call.attempt(credential)
	if first.refusal == "" {
		return failure
	}
	renewed, err := holder.get(ctx, credential)
	switch {
	case errors.Is(err, errRenewedTooOften):
		return refused(first, "; "+err.Error())
	case first.mayHaveRun():
		return refused(first, "; the call is not repeated, as the agent may have run it")
	case err != nil:
		failure = u.unavailable(fmt.Errorf("%s %s, and there is no new one: %w", refusedWith, first.refusal, err))
		failure.DidNotRun = true
		return failure
	case !differ(credential, renewed):
		return refused(first, ", and its source gives the same one again")
	case first.begun || call.body == nil:
		return refused(first, "; the call could not be repeated with the new one")
	}
	request.Route.Repeat()
	second, failure := call.attempt(renewed)
	if second.refusal == "" {
		return failure
	}
	return refused(second, ", also after renewing it")
}

func (u *Step) unavailable(cause error) *protocol.Error {
	if login, ok := errors.AsType[*loginRequiredError](cause); ok {
		return u.Policy.LoginRequired(login.claims, login.authorizationURL).Because(fmt.Errorf("agent_auth: %w", cause))
	}
	message, advice := "the gateway has no credential for the agent", "try again shortly"
	if u.Keeper.ActsAsCaller() {
		message, advice = "the provider has not exchanged your token for one that the agent takes, perhaps because it does not allow that", "try again shortly, or with a new token"
	}
	return protocol.Errorf(protocol.Unavailable, "%s", message).Because(fmt.Errorf("agent_auth: %w", cause)).Retry(failurePause, advice)
}

// refusedWith begins the cause of an error. How the agent has refused follows it.
const refusedWith = "the agent refused the gateway's credential with"

func refused(response *watcher, sequel string) *protocol.Error {
	refusal := protocol.Errorf(protocol.AgentAuthFailed, "the agent does not accept the gateway's credential; yours is not at fault, so tell the agent's operator")
	refusal.DidNotRun = !response.mayHaveRun()
	return refusal.Because(fmt.Errorf("agent_auth: %s %s%s", refusedWith, response.refusal, sequel))
}

// call is a request that may be sent twice.
type call struct {
	*upstream.Request
	agent upstream.Upstream
	to    upstream.Receiver
	// body is nil if it is passed on as it arrives, and so cannot be sent again.
	body    *buffer.Kept
	release func()
}

// attempt sends the request once. Unless the agent refuses the credential, the receiver
// gets the response.
func (c *call) attempt(credential *agentauth.Credential) (*watcher, *protocol.Error) {
	request := *c.Request
	request.ReadsErrors = c.Call.Binding == protocol.JSONRPC
	var content []byte
	if c.body != nil {
		borrowed := c.body.Borrow()
		defer borrowed.Release()
		request.Body, content = &borrowed, borrowed.Bytes()
	}
	w := newWatcher(c.to, c.Call, credential, c.release)
	// Later handlers may change the request, and it may be needed again.
	request.HTTP = c.HTTP.Clone(upstream.WithLastStep(c.HTTP.Context(), lastStep(credential, content)))
	for _, start := range credential.Reserved {
		maps.DeleteFunc(request.HTTP.Header, func(name string, _ []string) bool {
			return strings.HasPrefix(strings.ToLower(name), strings.ToLower(start))
		})
	}
	err := c.agent.Do(&request, w)
	w.end(err == nil)
	return w, err
}
