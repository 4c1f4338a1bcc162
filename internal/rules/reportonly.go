package rules

import (
	"fmt"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// ReportOnly says which rules let through what they would refuse. A nil one enforces all.
type ReportOnly struct {
	// Rules is empty for all of them. Only then is Protocol covered, because a request
	// that it lets through escapes every other rule.
	Rules []string `json:"rules,omitempty"`
}

// Names returns the names of the rules that can be chosen.
func Names() (names []string) {
	for _, entry := range list {
		names = append(names, entry.name)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// Check refuses a name that is no rule's.
func (r *ReportOnly) Check() error {
	for _, name := range r.Rules {
		if !slices.Contains(Names(), name) {
			return fmt.Errorf("%.40q is no rule; name none for all, or any of: %s", name, strings.Join(Names(), " "))
		}
	}
	return nil
}

// Covers reports whether a rule only reports.
func (r *ReportOnly) Covers(rule string) bool {
	return r != nil && (len(r.Rules) == 0 || slices.Contains(r.Rules, rule))
}

// Covered returns the names of all rules that only report.
func (r *ReportOnly) Covered() []string {
	return slices.DeleteFunc(append(Names(), Protocol), func(rule string) bool { return !r.Covers(rule) })
}

// Verdict is what the rules have made of a request.
type Verdict struct {
	ReportOnly *ReportOnly
	// Rule names the rule that refused it, if one did.
	Rule string
	// WouldRefuse holds the first refusal of each rule that only reports.
	WouldRefuse []Refusal
}

// Refusal is an error that a client has been spared.
type Refusal struct {
	Rule string
	Err  *protocol.Error
}

// Reported reports whether a rule would have refused the request.
func (v *Verdict) Reported(rule string) bool {
	return slices.ContainsFunc(v.WouldRefuse, func(r Refusal) bool { return r.Rule == rule })
}

// Refuse is the one place that refuses. It notes a rule's refusal, and returns it if it is enforced.
// It returns nil for nil.
func (v *Verdict) Refuse(rule string, refusal *protocol.Error) *protocol.Error {
	switch {
	case refusal == nil:
	case !v.ReportOnly.Covers(rule):
		v.Rule = rule
		return refusal
	case !v.Reported(rule):
		v.WouldRefuse = append(v.WouldRefuse, Refusal{rule, refusal})
	}
	return nil
}
