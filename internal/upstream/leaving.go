package upstream

import (
	"context"
	"net/http"
	"slices"
)

// LastStep changes a request as it leaves for the agent. That is after all handlers, so
// the request has its final host and path, and no handler can log or pass on what the
// step adds.
type LastStep func(*http.Request) error

type lastStepsKey struct{}

func lastSteps(ctx context.Context) []LastStep {
	steps, _ := ctx.Value(lastStepsKey{}).([]LastStep)
	return steps
}

// WithLastStep returns a context whose requests take a further last step.
func WithLastStep(ctx context.Context, step LastStep) context.Context {
	return context.WithValue(ctx, lastStepsKey{}, append(slices.Clip(lastSteps(ctx)), step))
}

// Leaving returns what to send in place of a request, which it does not change. The
// transport to the agent has to call it.
func Leaving(r *http.Request) (*http.Request, error) {
	steps := lastSteps(r.Context())
	if len(steps) > 0 {
		r = r.Clone(r.Context())
	}
	for _, step := range steps {
		if err := step(r); err != nil {
			return nil, err
		}
	}
	return r, nil
}
