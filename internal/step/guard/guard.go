// Package guard keeps values out of what callers and the agent say to each other. It redacts them, or
// refuses the message.
//
// All guards of a direction work in one inspection. That takes messages in, has the detectors and then the
// services look at their texts, and lets them out in their order. A request or a single response goes straight
// through it. A stream's events may wait there, because a value can be split over several of them:
//
//   - The chunks of one artifact, or the agent's status messages, form a run, which is searched as one text.
//   - An event waits while its text reaches into the run's tail, which is the end that may become a value. The
//     next chunk usually settles that, and the event leaves unchanged.
//   - If the agent pauses instead, the event leaves without the tail. That follows as an event of its own.
//
// For notifications the same inspection is stored from one callback to the next.
package guard

import (
	"slices"
	"time"

	"github.com/caddya2a/caddy-a2a/guardservice"
	"github.com/caddya2a/caddy-a2a/internal/step/guard/detect"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Guard is one of the operator's guards.
type Guard struct {
	// Name needs no escapes in JSON.
	Name       string
	Directions []guardservice.Direction
	// Detector and Service may each be nil.
	Detector *detect.Detector
	Service  guardservice.Service
	Timeout  time.Duration

	Redacts, RefusesUnreadable, PassesOnFailure bool
}

// Guards are in the order in which they are written.
type Guards []*Guard

// On returns those for a direction.
func (all Guards) On(direction guardservice.Direction) Guards {
	return slices.DeleteFunc(slices.Clone(all), func(g *Guard) bool { return !slices.Contains(g.Directions, direction) })
}

// RefusingUnreadable returns the name of the first that refuses what it cannot read, or "".
func (all Guards) RefusingUnreadable() string {
	if i := slices.IndexFunc(all, func(g *Guard) bool { return g.RefusesUnreadable }); i >= 0 {
		return all[i].Name
	}
	return ""
}

func (all Guards) haveService() bool {
	return slices.ContainsFunc(all, func(g *Guard) bool { return g.Service != nil })
}

// Timing says how long a stream's events wait.
type Timing struct {
	// Pause is the silence after which an event leaves without its tail, and Patience that after which the tail of an
	// artifact follows, unless it is likely to begin a value. Batch is how long texts are collected for a service.
	Pause, Patience, Batch time.Duration
}

// UsualTiming is above the gaps between a model's tokens, and below what a reader takes for a stall.
var UsualTiming = Timing{Pause: 500 * time.Millisecond, Patience: 10 * time.Second, Batch: 250 * time.Millisecond}

// Checks are what the steps need for one direction of one call.
type Checks struct {
	Guards Guards
	Call   guardservice.Call
	Timing Timing
	// ReportsOnly has every message pass at once and unchanged.
	ReportsOnly bool
	// Refuse is given each refusal, also under ReportsOnly, and Report what has been found.
	Refuse func(*protocol.Error) *protocol.Error
	Report func(Findings)
	// OnWithheld is told of each notification, and each task of a list, that a stand-in has taken the place of.
	OnWithheld func(*protocol.Error)
	// OnFailure is told of each call to a service that fails, perhaps from another goroutine.
	OnFailure func(guard string, err error)
}

// Finding is a kind of value that a guard has found.
type Finding struct {
	Guard, Kind string
	// Refuses says that the guard does not redact it.
	Refuses bool
}

// Findings counts each.
type Findings map[Finding]int

func (f *Findings) add(finding Finding, count int) {
	if *f == nil {
		*f = Findings{}
	}
	(*f)[finding] += count
}

// The kinds that are no values.
const (
	kindBlocked    = "blocked"
	kindUnreadable = "unreadable"
	kindTooMany    = "too_many"
)
