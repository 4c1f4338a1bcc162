package upstream

import (
	"context"
	"net/http"
	"slices"

	"github.com/caddya2a/caddy-a2a/internal/upstream/mask"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// LastStep changes a request as it leaves for the agent, and returns the secrets that it has
// added. That is after all handlers, so the request has its final host and path, and no
// handler can log or pass on what the step adds.
type LastStep func(*http.Request) (secrets []string, _ error)

type lastStepsKey struct{}

func lastSteps(ctx context.Context) []LastStep {
	steps, _ := ctx.Value(lastStepsKey{}).([]LastStep)
	return steps
}

// WithLastStep returns a context whose requests take a further last step.
func WithLastStep(ctx context.Context, step LastStep) context.Context {
	return context.WithValue(ctx, lastStepsKey{}, append(slices.Clip(lastSteps(ctx)), step))
}

// Send has a transport send a copy of a request that has taken its last steps. It masks
// their secrets wherever the response repeats them. The transport to the agent has to call it.
func Send(transport http.RoundTripper, r *http.Request) (*http.Response, error) {
	steps := lastSteps(r.Context())
	if len(steps) == 0 {
		return transport.RoundTrip(r)
	}
	leaving := r.Clone(r.Context())
	mask.AskForPlainResponse(leaving.Header)
	var secrets []string
	for _, step := range steps {
		added, err := step(leaving)
		if err != nil {
			return nil, err
		}
		secrets = append(secrets, added...)
	}
	response, err := transport.RoundTrip(leaving)
	if err != nil {
		return nil, mask.Error(err, secrets)
	}
	response.Request = r
	if err := mask.Response(response, secrets); err != nil {
		_ = response.Body.Close()
		return nil, protocol.Unreadable(err)
	}
	return response, nil
}
