package caddymodule

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddya2a/caddy-a2a/guardservice"
	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/step/guard"
	"github.com/caddya2a/caddy-a2a/internal/step/guard/detect"
)

// This file holds the option guard.

// Guard keeps some kinds of value out of what callers and the agent say.
type Guard struct {
	// Names the guard in errors, logs and metrics. Required.
	Name string `json:"name,omitempty"`
	// "requests", "responses" or both. Notifications count as responses. Default: both.
	On []string `json:"on,omitempty"`
	// Any of secrets, card_number, iban, email, phone and us_ssn.
	Detect []string `json:"detect,omitempty"`
	// Kinds of your own.
	Patterns []GuardPattern `json:"patterns,omitempty"`
	// A service that judges each message too.
	ServiceRaw json.RawMessage `json:"service,omitempty" caddy:"namespace=a2a.guard.service inline_key=kind"`
	// How long the service may take. Default: 5s.
	Timeout caddy.Duration `json:"timeout,omitempty"`
	// "refuse" or "pass": what becomes of a message if the service fails. Default: refuse.
	OnFailure string `json:"on_failure,omitempty"`
	// "refuse" or "redact": what becomes of a message with a finding. Default: refuse.
	Action string `json:"action,omitempty"`
	// "pass" or "refuse": what becomes of binary files, downloads and extension methods. Default: pass.
	Unreadable string `json:"unreadable,omitempty"`
}

// GuardPattern is a kind of value that an RE2 expression finds.
type GuardPattern struct {
	Kind   string `json:"kind,omitempty"`
	Regexp string `json:"regexp,omitempty"`
}

// The most guards of an agent, and patterns of a guard.
const maxGuards, maxPatterns = 32, 256

func (c *Config) guardOptions(args []string) (options, func() error) {
	c.Guards = append(c.Guards, Guard{Name: args[0]})
	g := &c.Guards[len(c.Guards)-1]
	return options{
		"on":     words("<requests|responses...>", &g.On),
		"detect": words("<kinds...>", &g.Detect),
		"pattern": {usage: "<kind> <regexp>", repeats: true, set: func(args []string) error {
			g.Patterns = append(g.Patterns, GuardPattern{args[0], args[1]})
			return nil
		}},
		"service":    {module: g.parseService},
		"action":     word("<refuse|redact>", &g.Action),
		"unreadable": word("<pass|refuse>", &g.Unreadable),
	}, done
}

// parseService takes the options that hold for every kind out of the block, and leaves the rest to the kind.
func (g *Guard) parseService(d *caddyfile.Dispenser) (err error) {
	common, line := options{"timeout": duration(&g.Timeout), "on_failure": word("<refuse|pass>", &g.OnFailure)}, d.NewFromNextSegment()
	line.Next()
	line.RemainingArgs()
	for line.NextBlock(0) {
		name := line.Val()
		o, isCommon := common[name]
		if !isCommon {
			line.NextSegment()
			continue
		}
		args := line.RemainingArgs()
		if o.set == nil {
			return line.Errf("%s is given twice", name)
		} else if err := o.parse(line, name, args); err != nil {
			return err
		}
		common[name] = option{}
		line.DeleteN(1 + len(args))
	}
	line.Reset()
	line.Next()
	g.ServiceRaw, err = parseModule(line, "service", guardservice.Namespace)
	return err
}

// plainName needs no escapes in a log, a label or an error.
var plainName = regexp.MustCompile(`^[\w.-]{1,64}$`)

func (h *Handler) configureGuards(s *settings, ctx caddy.Context, c *gateway.Config) {
	if len(h.Guards) > maxGuards {
		s.fail("guard: an agent takes %d at most", maxGuards)
		return
	}
	c.GuardTiming = guard.UsualTiming
	for i := range h.Guards {
		own := newSettings()
		g := h.Guards[i].guard(own, ctx)
		if slices.ContainsFunc(c.Guards, func(other *guard.Guard) bool { return other.Name == g.Name }) {
			own.fail("there is another guard of this name")
		}
		if c.Push == nil && slices.Contains(g.Directions, guardservice.Response) {
			own.fail("with `relay off` the agent's notifications would go around it; remove `relay off`, or write `on requests`")
		}
		s.check(fmt.Sprintf("guard %.64s", g.Name), own.err)
		c.Guards = append(c.Guards, g)
	}
}

func (g *Guard) guard(s *settings, ctx caddy.Context) *guard.Guard {
	built := &guard.Guard{
		Name: g.Name, Timeout: s.duration("timeout", g.Timeout, 5*time.Second), Directions: g.directions(s),
		Redacts:           s.isSecond("action", g.Action, "refuse", "redact"),
		RefusesUnreadable: s.isSecond("unreadable", g.Unreadable, "pass", "refuse"),
		PassesOnFailure:   s.isSecond("on_failure", g.OnFailure, "refuse", "pass"),
	}
	if !plainName.MatchString(built.Name) {
		s.fail("its name must be up to 64 letters, digits and the signs _ . -")
	}
	if len(g.Detect)+len(g.Patterns) > 0 {
		built.Detector = g.detector(s)
	}
	switch {
	case g.ServiceRaw != nil:
		module, err := ctx.LoadModule(g, "ServiceRaw")
		s.check("service", err)
		var isService bool
		built.Service, isService = module.(guardservice.Service)
		if !isService {
			s.fail("service: the module %T is no service for guards", module)
		}
	case g.Timeout != 0 || g.OnFailure != "":
		s.fail("`timeout` and `on_failure` need a `service`")
	case built.Detector == nil && !built.RefusesUnreadable:
		s.fail("it looks for nothing; give it `pattern`, `service`, or `detect` with any of: %s", strings.Join(detect.Kinds, " "))
	}
	return built
}

func (g *Guard) directions(s *settings) (directions []guardservice.Direction) {
	for _, direction := range []guardservice.Direction{guardservice.Request, guardservice.Response} {
		if len(g.On) == 0 || slices.Contains(g.On, string(direction)+"s") {
			directions = append(directions, direction)
		}
	}
	if slices.ContainsFunc(g.On, func(word string) bool { return word != "requests" && word != "responses" }) {
		s.fail("on: expected requests, responses, or those two")
	}
	return directions
}

func (g *Guard) detector(s *settings) *detect.Detector {
	if len(g.Patterns) > maxPatterns {
		s.fail("it takes %d patterns at most", maxPatterns)
		return nil
	}
	var patterns []detect.Pattern
	for _, p := range g.Patterns {
		if !plainName.MatchString(p.Kind) {
			s.fail("pattern: expected its kind first, in up to 64 letters, digits and the signs _ . -")
		}
		patterns = append(patterns, detect.Pattern{Kind: p.Kind, Expression: p.Regexp})
	}
	detector, err := detect.New(g.Detect, patterns)
	if err != nil {
		s.fail("%w", err)
	}
	return detector
}

// isSecond reads an option that is one of two words. The first is its default.
func (s *settings) isSecond(option, value, first, second string) bool {
	if value != "" && value != first && value != second {
		s.fail("%s: expected %s or %s", option, first, second)
	}
	return value == second
}
