// Package guardservice is for those who add a kind of service for guards: something
// outside the gateway that judges what a message says.
//
// A kind is a Caddy module in [Namespace] that implements [Service]. If it also
// implements caddyfile.Unmarshaler, it can be written as `service <kind> …` in a guard.
//
// A service only judges texts. The gateway takes them out of every binding and version,
// joins the chunks of a stream, bounds the time, and then redacts or refuses. It also
// reads `timeout` and `on_failure` in the kind's block, which the kind never sees.
package guardservice

import "context"

// Namespace is that of the kinds' module ids, such as a2a.guard.service.presidio.
const Namespace = "a2a.guard.service"

// Service judges texts. Many calls use it at once.
type Service interface {
	// Inspect must return when ctx ends, and must return an error for an answer that makes
	// no sense. The error is logged, so it must hold neither a secret nor any of the texts.
	Inspect(ctx context.Context, call Call, texts []string) (Verdict, error)
}

// Direction says whether texts are on their way to the agent or from it.
type Direction string

// The two directions. A notification counts as a response.
const (
	Request  Direction = "request"
	Response Direction = "response"
)

// Call says where texts come from. The texts are valid UTF-8, and none is blank.
type Call struct {
	Direction Direction
	// Agent is the agent's name. Caller is empty for an anonymous caller, and
	// ContextID if the call names no context.
	Agent, Caller, RequestID, ContextID string
}

// Verdict is what a service makes of some texts. The zero Verdict lets them pass.
type Verdict struct {
	// Blocked refuses the message, whatever the guard's action is.
	Blocked  bool
	Findings []Finding
}

// Finding is a part of one text that may not pass. Findings may overlap.
type Finding struct {
	// Text is an index into the texts. Start and End count bytes, and enclose at least one character.
	Text, Start, End int
	// Kind names what was found, in up to 40 small letters and underscores. It goes into
	// logs, metrics and errors.
	Kind string
	// Replacement is what a guard that redacts puts there. If it is nil, that is the kind in brackets.
	Replacement *string
}
