package authn

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Rules is what the operator says about authentication.
type Rules struct {
	// Schemes holds the scheme blocks by name.
	Schemes map[string]Scheme
	// Require replaces the card's requirements, unless it is empty.
	Require []Requirement
	// AllowAnonymous admits requests that bring no credential.
	AllowAnonymous bool
	// Operations holds the scopes that an operation needs in addition to the requirements.
	// The scopes under [OtherOperations] apply to each operation that has none of its own.
	Operations map[protocol.Operation][]string
	// Tenants holds the requirements for each tenant. A caller must meet one of them.
	Tenants map[string][]Requirement
	// Realm is named in challenges.
	Realm string
	// Throttle slows down guessing. If nil, each policy has its own.
	Throttle *Throttle
	// ResourceMetadataURL is where the protected resource metadata is served
	// (RFC 9728). If set, the challenges of token schemes name it.
	ResourceMetadataURL string
}

// OtherOperations is the key in [Rules.Operations] for every operation that is not listed
// there.
const OtherOperations protocol.Operation = "*"

var errNoRequirement = errors.New("nothing says who may call this agent; add a scheme block, such as `api_key partners` with the line `key acme {env.ACME_KEY}` in it, or `allow_anonymous` to let everyone in")

// Check returns an error if the rules are invalid whatever the card says.
func (r Rules) Check() error {
	if len(r.Schemes) == 0 && !r.AllowAnonymous {
		return errNoRequirement
	}
	if len(r.Schemes) == 0 && len(r.Operations) > 0 {
		return errors.New("`operation` asks for scopes, but there is no scheme block to grant them")
	}
	configured := slices.Concat(r.Require, slices.Concat(slices.Collect(maps.Values(r.Tenants))...))
	for _, requirement := range configured {
		for name := range requirement {
			if r.Schemes[name] == nil {
				return fmt.Errorf("`require %s` names no scheme block; add one, such as `api_key %[1]s` with the line `key <caller> <secret>` in it", name)
			}
		}
	}
	return r.checkAnonymous(r.Require, "`require`")
}

func (r Rules) checkAnonymous(requirements []Requirement, source string) error {
	if !r.AllowAnonymous && slices.ContainsFunc(requirements, isEmpty) {
		return fmt.Errorf("%s has an empty requirement, which lets everyone in; confirm that with `allow_anonymous`, or write `require <scheme>`", source)
	}
	return nil
}

func isEmpty(r Requirement) bool { return len(r) == 0 }

// Policy joins the rules with a card. The skills argument holds the skills of any other
// card that the policy will serve; their requirements count as a use of a scheme.
func (r Rules) Policy(card *agentcard.Card, skills []*a2apb.AgentSkill) (*Policy, error) {
	requirements, err := r.requirements(card)
	if err != nil {
		return nil, err
	}
	if err := r.Check(); err != nil {
		return nil, err
	}

	var optional []Requirement
	for _, tenant := range slices.Sorted(maps.Keys(r.Tenants)) {
		optional = append(optional, r.Tenants[tenant]...)
	}
	for _, skill := range slices.Concat(card.GetSkills(), skills) {
		optional = append(optional, requirementsOf(skill.GetSecurityRequirements())...)
	}
	// Every use of a scheme, with the scopes asked of it.
	uses := Requirement{}
	for _, requirement := range slices.Concat(requirements, optional) {
		for name, scopes := range requirement {
			uses[name] = append(uses[name], scopes...)
		}
	}
	operationScopes := slices.Concat(slices.Collect(maps.Values(r.Operations))...)

	p := &Policy{
		rules: r, schemes: map[string]*binding{},
		requirements: slices.DeleteFunc(slices.Clone(requirements), isEmpty), optional: slices.DeleteFunc(optional, isEmpty),
	}
	if p.rules.Throttle == nil {
		p.rules.Throttle = NewThrottle()
	}
	for _, name := range slices.Sorted(maps.Keys(r.Schemes)) {
		scheme := r.Schemes[name]
		scopes, used := uses[name]
		if !used {
			return nil, fmt.Errorf("nothing uses `%s %s`; add `require %[2]s` (`require` lines replace the card's requirements), or remove the block", scheme.directive(), name)
		}
		declared := card.GetSecuritySchemes()[name]
		if declared.GetScheme() != nil && Directive(declared) != scheme.directive() {
			return nil, fmt.Errorf("`%s %s`: %w", scheme.directive(), name, errContradiction(declared))
		}
		bound, err := scheme.bind(declared, slices.Concat(scopes, operationScopes))
		if err != nil {
			return nil, fmt.Errorf("`%s %s`: %w", scheme.directive(), name, err)
		}
		bound.name = name
		p.add(&bound)
	}
	for _, shared := range p.places {
		p.ordered = append(p.ordered, shared.schemes...)
	}
	return p, nil
}

// requirements returns the operator's requirements or, if there are none, the card's. If
// the card has none either, each scheme block becomes a requirement of its own.
func (r Rules) requirements(card *agentcard.Card) ([]Requirement, error) {
	if len(r.Require) > 0 {
		return r.Require, nil
	}
	declared := card.GetSecuritySchemes()
	for _, name := range slices.Sorted(maps.Keys(declared)) {
		if declared[name].GetScheme() != nil && Directive(declared[name]) == "" {
			return nil, errNoBlock(name, declared[name])
		}
	}

	requirements := requirementsOf(card.GetSecurityRequirements())
	for _, requirement := range requirements {
		for _, name := range slices.Sorted(maps.Keys(requirement)) {
			if r.Schemes[name] == nil {
				return nil, errNoBlock(name, declared[name])
			}
		}
	}
	if len(requirements) > 0 {
		return requirements, r.checkAnonymous(requirements, "the card's securityRequirements")
	}

	if card.AuthHint != "" && len(r.Schemes) == 0 {
		return nil, fmt.Errorf("the card asks for authentication in %q; add a scheme block, such as `api_key partners` with the line `key <caller> <secret>` in it. To let everyone in regardless, write `allow_anonymous`, and `require` alone on a line", card.AuthHint)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Schemes)) {
		requirements = append(requirements, Requirement{name: nil})
	}
	return requirements, nil
}

func errNoBlock(name string, declared *a2apb.SecurityScheme) error {
	const instead = "replace the card's requirements with `require <scheme>`"
	example, ok := map[string]string{
		"api_key": "the line `key <caller> <secret>`",
		"basic":   "the line `user <caller> <hash>`",
		"bearer":  "the lines `issuer <URL>` and `audience <value>`",
		"oauth2":  "the lines `issuer <URL>` and `audience <value>`",
		"oidc":    "the line `audience <value>`",
		"mtls":    "the line `allow <SAN>`",
	}[Directive(declared)]
	switch {
	case name == agentcard.NotUnderstood:
		return fmt.Errorf("the card's security requirements are not understood; add a scheme block and %s", instead)
	case ok:
		return fmt.Errorf("the card requires scheme %q, which has no block; add the block `%s %s` with %s in it, or %s", name, Directive(declared), name, example, instead)
	case declared.GetScheme() != nil:
		return fmt.Errorf("the card's scheme %q is HTTP %q, which cannot be enforced; add a block of another name and %s", name, declared.GetHttpAuthSecurityScheme().GetScheme(), instead)
	}
	return fmt.Errorf("the card requires scheme %q without defining it; add a block such as `api_key %s` with the line `key <caller> <secret>` in it, or %s", name, name, instead)
}

// Directive returns the type of Caddyfile block that enforces a declared
// scheme, or "" if none can.
func Directive(declared *a2apb.SecurityScheme) string {
	switch s := declared.GetScheme().(type) {
	case *a2apb.SecurityScheme_ApiKeySecurityScheme:
		return "api_key"
	case *a2apb.SecurityScheme_HttpAuthSecurityScheme:
		if name := strings.ToLower(s.HttpAuthSecurityScheme.GetScheme()); name == "basic" || name == "bearer" {
			return name
		}
	case *a2apb.SecurityScheme_Oauth2SecurityScheme:
		return "oauth2"
	case *a2apb.SecurityScheme_OpenIdConnectSecurityScheme:
		return "oidc"
	case *a2apb.SecurityScheme_MtlsSecurityScheme:
		return "mtls"
	}
	return ""
}
