// Package agentcard reads, canonicalises, signs and verifies Agent Cards. It is for
// programs that publish a card or have to trust one, and it does not depend on Caddy.
//
// [Read] takes a card as people write them, in the shape of A2A 0.2, 0.3 or 1.0, and
// returns a valid 1.0 card. It repairs and reports a mistake that has one clear meaning,
// and refuses what has no clear meaning. Authentication that it does not understand
// is never read as "public".
//
// A [Signer] renders a card with the signatures of §8.4, and [Verify] checks the
// signatures of any signer. "§" points into the A2A specification v1.0.1.
package agentcard

import (
	"maps"
	"slices"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// MaxSize is the size of the largest card that is read, in bytes.
const MaxSize = 1 << 20

// NotUnderstood is the scheme name that replaces a security requirement which could not
// be read. No caller can meet it, so the operator has to state what is required.
const NotUnderstood = "(not understood)"

// Card is the result of [Read]. It has no signatures, and only those interfaces whose
// URL, binding and version are usable. A declared security scheme that was not understood
// keeps its name, but has no content.
type Card struct {
	*a2apb.AgentCard
	// Findings lists the repairs made and the warnings.
	Findings []Finding
	// AuthHint names a field which shows that the agent wants authentication
	// although the card has no requirement. Otherwise it is empty.
	AuthHint string
	// LikelyVersion is the best guess for a card that has no usable interface.
	LikelyVersion protocol.Version
}

// Level is the severity of a finding.
type Level string

// The levels of findings.
const (
	Error   Level = "error"
	Warning Level = "warning"
	Repair  Level = "repair"
)

// Finding is an error, warning or repair that concerns one field of a card.
type Finding struct {
	Level   Level  `json:"level"`
	Field   string `json:"field"`
	Message string `json:"message"`
}

func (f Finding) String() string {
	if f.Field == "" {
		return f.Message
	}
	return f.Field + ": " + f.Message
}

// InvalidError is the error of [Read].
type InvalidError struct {
	// Findings holds everything that was found, including at least one of level Error.
	Findings []Finding
}

func (e *InvalidError) Error() string {
	var faults []string
	for _, f := range e.Findings {
		if f.Level == Error {
			faults = append(faults, f.String())
		}
	}
	return "invalid Agent Card: " + strings.Join(faults, "; ")
}

// StateRequirements turns an AuthHint into requirements, one for each scheme. The hint is
// not part of the card's JSON, so without them a reader of that JSON would take the agent
// for public.
func (c *Card) StateRequirements() {
	if c.AuthHint == "" {
		return
	}
	names := slices.Sorted(maps.Keys(c.GetSecuritySchemes()))
	if len(names) == 0 {
		names = []string{NotUnderstood}
	}
	for _, name := range names {
		c.SecurityRequirements = append(c.SecurityRequirements, requirementOf(name))
	}
	c.AuthHint = ""
}

func requirementOf(scheme string) *a2apb.SecurityRequirement {
	return &a2apb.SecurityRequirement{Schemes: map[string]*a2apb.StringList{scheme: {}}}
}
