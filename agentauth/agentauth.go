// Package agentauth is for those who add a kind of agent_auth: a way for the gateway
// to prove itself to its agent.
//
// A kind is a Caddy module in [Namespace] that implements [Source]. If it also
// implements caddyfile.Unmarshaler, it can be written as `agent_auth <kind> …`.
//
// A source only obtains credentials. The gateway caches them, renews them in time and
// when the agent refuses one, shares one attempt among all calls that wait for it, and
// keeps them from every host but the agent's.
package agentauth

import (
	"context"
	"net/http"
	"time"
)

// Namespace is that of the kinds' module ids, such as a2a.agent_auth.oauth2.
const Namespace = "a2a.agent_auth"

// Source obtains the gateway's own credential.
type Source interface {
	// Fetch returns a new credential, and not one from a cache of its own. It must
	// return when ctx ends. Its error is logged, so it must hold no secret.
	Fetch(ctx context.Context) (*Credential, error)
}

// Exchanger is a source whose credentials stand for single callers. Fetch is then used
// only for a card that the agent does not give to everyone.
type Exchanger interface {
	Source
	// Exchange is Fetch for the holder of a bearer token that the gateway has verified.
	Exchange(ctx context.Context, callerToken string) (*Credential, error)
}

// Credential must not change once a source has returned it. Many calls use it at once,
// and it may outlast the config of its source.
type Credential struct {
	// Apply adds the credential to a request, which has its final host, path and header.
	// It must not read r.Body. The body is in body, until Apply returns, unless it is a
	// stream: then r.ContentLength is not its length.
	Apply func(r *http.Request, body []byte) error
	// Expiry is when the credential stops working, or zero if that is not known.
	Expiry time.Time
	// Refresh is how long a credential without an Expiry is used before the source is
	// asked again. It stays in use while that fails. The default is five minutes.
	Refresh time.Duration
	// Reserved holds the beginnings of the names of headers that clients must not send
	// with this credential, because the agent's platform would act on them in the
	// gateway's name. They are removed.
	Reserved []string
	// Public names the headers that Apply sets and that hold no secret, such as a date. Every
	// other value that it adds to the header or the query is masked if the agent repeats it.
	Public []string

	// RefusedBy, unless it is nil, reports whether a response other than 401 says that
	// the credential is not accepted.
	RefusedBy func(status int, header http.Header) bool
}
