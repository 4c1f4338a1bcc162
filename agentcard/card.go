// Package agentcard reads, canonicalises, signs and verifies Agent Cards.
//
// [Read] takes a card as people write them, in the shape of A2A 0.2, 0.3 or
// 1.0, and returns a valid 1.0 card. What has one clear meaning is repaired and
// reported; what has none is refused. Authentication that is not understood
// never reads as "public".
//
// A [Signer] renders a card with the signatures of §8.4, and [Verify] checks
// those of any signer. "§" points into the A2A specification v1.0.1.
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

// NotUnderstood stands in a requirement for authentication that could not be
// read. No caller meets it, so the operator has to settle what is required.
const NotUnderstood = "(not understood)"

// Card is a card that has been read. Its signatures are dropped. A declared
// scheme that was not understood keeps its name and has no content. It has only
// the interfaces whose URL, binding and version are usable.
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

// Level is how grave a finding is.
type Level string

// The levels of findings.
const (
	Error   Level = "error"
	Warning Level = "warning"
	Repair  Level = "repair"
)

// Finding is something to say about one field of a card.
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
	// Findings holds at least one of level Error, and all others made.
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

// StateRequirements turns an AuthHint into requirements, one for each scheme,
// so that the card cannot be taken for public when it travels on alone.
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
