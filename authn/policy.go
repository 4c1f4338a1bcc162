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

// Policy authenticates and authorises requests under one version of a card. It is
// immutable.
type Policy struct {
	rules        Rules
	requirements []Requirement // none is empty
	optional     []Requirement // those of tenants and skills; none is empty
	schemes      map[string]*binding
	places       []sharedPlace // the TLS connection is last
	ordered      []*binding    // the schemes, in the order of their places
	// extraChallengeScopes are named in each Bearer challenge, in addition to the scopes
	// of the requirement.
	extraChallengeScopes []string
	// isResource says that the policy is one that [Policy.AsResource] has made.
	isResource bool
	// groupAddress is set by [Group.Member].
	groupAddress string
}

// sharedPlace is a place in a request, with all schemes that read a credential from it.
type sharedPlace struct {
	place
	schemes []*binding
}

func (p *Policy) add(scheme *binding) {
	p.schemes[scheme.name] = scheme
	i := slices.IndexFunc(p.places, func(s sharedPlace) bool { return s.place == scheme.place })
	if i < 0 {
		// The TLS connection stays last: a token that is bound to the client certificate
		// has to be verified before the certificate is checked.
		i = len(p.places)
		if i > 0 && p.places[i-1].in == inTLS {
			i--
		}
		p.places = slices.Insert(p.places, i, sharedPlace{place: scheme.place})
	}
	p.places[i].schemes = append(p.places[i].schemes, scheme)
}

// Publish rewrites the card's schemes and requirements to state exactly this policy. It
// removes each requirement of a skill that names a scheme which is not enforced. If that
// leaves a skill without requirements, no caller could have met them, so the skill is
// removed from the card and returned.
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
	p.addScopePrefixes(card.GetSecurityRequirements())
	for _, skill := range card.GetSkills() {
		p.addScopePrefixes(skill.GetSecurityRequirements())
	}
	return removed
}

// addScopePrefixes spells the scopes of published requirements as a client asks for them.
func (p *Policy) addScopePrefixes(requirements []*a2apb.SecurityRequirement) {
	for _, requirement := range requirements {
		for name, scopes := range requirement.GetSchemes() {
			requirement.Schemes[name] = &a2apb.StringList{List: p.schemes[name].scopePrefix.add(scopes.GetList())}
		}
	}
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
		if before := old.schemes[name]; before != nil && !proto.Equal(withoutDescriptiveFields(scheme.published), withoutDescriptiveFields(before.published)) {
			return fmt.Errorf("it redefines scheme %q", name)
		}
	}
	return nil
}

// withoutDescriptiveFields returns a scheme without the parts that merely describe it.
func withoutDescriptiveFields(scheme *a2apb.SecurityScheme) proto.Message {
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

// Strip removes the credentials from a request. It always removes the Authorization
// header, because if no scheme reads that header, nothing has checked it.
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

// Maintain starts the refreshes of key sets and key files that are due. With force it
// starts all of them, and waits for them. Call it about once a second. It returns each
// error only once.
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
