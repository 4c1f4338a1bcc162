package authn

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Policy is the authentication of one version of a card. It does not change.
type Policy struct {
	rules        Rules
	requirements []Requirement // none is empty
	optional     []Requirement // those of tenants and skills; none is empty
	schemes      map[string]*enforced
	places       []sharedPlace // the TLS connection is last
	// usualScopes are named in each challenge for a token, beside those of the requirement.
	usualScopes []string
}

// enforced is a scheme under its name.
type enforced struct {
	name string
	binding
}

// sharedPlace is a place with all schemes that read it.
type sharedPlace struct {
	place
	schemes []*enforced
}

func (p *Policy) add(scheme *enforced) {
	p.schemes[scheme.name] = scheme
	i := slices.IndexFunc(p.places, func(s sharedPlace) bool { return s.place == scheme.place })
	if i < 0 {
		// A token that is bound to the certificate has to be known before the
		// certificate is judged.
		if i = len(p.places); i > 0 && p.places[i-1].in == inTLS {
			i--
		}
		p.places = slices.Insert(p.places, i, sharedPlace{place: scheme.place})
	}
	p.places[i].schemes = append(p.places[i].schemes, scheme)
}

// eachScheme yields the schemes in a fixed order.
func (p *Policy) eachScheme(yield func(*enforced) bool) {
	for _, shared := range p.places {
		for _, scheme := range shared.schemes {
			if !yield(scheme) {
				return
			}
		}
	}
}

// Publish makes card state exactly this policy. A skill loses the requirements
// that name a scheme which is not enforced. If that leaves none, nobody could
// meet them, and the skill is removed and returned.
func (p *Policy) Publish(card *a2apb.AgentCard) (removed []*a2apb.AgentSkill) {
	card.SecuritySchemes, card.SecurityRequirements = map[string]*a2apb.SecurityScheme{}, nil
	for name, scheme := range p.schemes {
		card.SecuritySchemes[name] = scheme.published
	}
	for _, requirement := range p.requirements {
		card.SecurityRequirements = append(card.SecurityRequirements, requirement.proto())
	}
	if p.rules.AllowAnonymous && len(p.requirements) > 0 {
		card.SecurityRequirements = append(card.SecurityRequirements, new(a2apb.SecurityRequirement))
	}

	card.Skills = slices.DeleteFunc(card.GetSkills(), func(skill *a2apb.AgentSkill) bool {
		restricted := len(skill.GetSecurityRequirements()) > 0
		skill.SecurityRequirements = slices.DeleteFunc(skill.GetSecurityRequirements(), func(r *a2apb.SecurityRequirement) bool {
			return slices.ContainsFunc(slices.Collect(maps.Keys(r.GetSchemes())), func(name string) bool { return p.schemes[name] == nil })
		})
		unreachable := restricted && len(skill.GetSecurityRequirements()) == 0
		if unreachable {
			removed = append(removed, skill)
		}
		return unreachable
	})
	return removed
}

// Weakens returns an error if p could admit a request that old refuses, or
// would send clients or their credentials somewhere else.
func (p *Policy) Weakens(old *Policy) error {
	for _, requirement := range p.requirements {
		if !slices.ContainsFunc(old.requirements, requirement.implies) {
			return fmt.Errorf("its requirement %v asks less than those in force, %v", requirement, old.requirements)
		}
	}
	for name, scheme := range p.schemes {
		if before := old.schemes[name]; before != nil && !proto.Equal(essence(scheme.published), essence(before.published)) {
			return fmt.Errorf("it redefines scheme %q", name)
		}
	}
	return nil
}

// essence returns a scheme without the parts that merely describe it.
func essence(scheme *a2apb.SecurityScheme) proto.Message {
	var clean func(protoreflect.Message)
	clean = func(m protoreflect.Message) {
		m.Range(func(fd protoreflect.FieldDescriptor, value protoreflect.Value) bool {
			switch {
			case fd.Name() == "description" || fd.Name() == "scopes" || fd.Name() == "bearer_format":
				m.Clear(fd)
			case fd.Message() != nil:
				clean(value.Message())
			}
			return true
		})
	}
	clone := proto.Clone(scheme)
	clean(clone.ProtoReflect())
	return clone
}

// Strip removes the credentials from a request, and any Authorization header:
// one that no scheme reads has not been checked.
func (p *Policy) Strip(r *http.Request) {
	authorization.strip(r)
	for _, s := range p.places {
		s.strip(r)
	}
}

// Warnings returns what is likely to surprise the operator.
func (p *Policy) Warnings() (warnings []string) {
	for _, name := range slices.Sorted(maps.Keys(p.schemes)) {
		for _, warning := range p.schemes[name].warnings {
			warnings = append(warnings, fmt.Sprintf("scheme %q: %s", name, warning))
		}
	}
	for _, s := range p.places {
		if s.in == inHeader && strings.ContainsAny(s.name, "_.") {
			warnings = append(warnings, fmt.Sprintf("Caddy drops the header %s unless the server's expected_underscore_headers or expected_dot_headers option lists it", s.name))
		}
	}
	return append(warnings, p.rules.scopeWarnings()...)
}

// Maintain starts the refreshes of key sets and key files that are due, or with
// force does all of them and waits. Call it about once a second. It returns
// each fault once.
func (p *Policy) Maintain(now time.Time, force bool) error {
	var faults []error
	for name, scheme := range p.schemes {
		if m, ok := scheme.verifier.(maintained); ok {
			if err := m.maintain(now, force); err != nil {
				faults = append(faults, fmt.Errorf("scheme %q: %w", name, err))
			}
		}
	}
	return errors.Join(faults...)
}

// Health returns the state of each scheme that depends on a provider or a file.
func (p *Policy) Health() map[string]Health {
	health := map[string]Health{}
	for name, scheme := range p.schemes {
		if m, ok := scheme.verifier.(maintained); ok {
			health[name] = m.health()
		}
	}
	return health
}
