package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"

	"github.com/spf13/cobra"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/cardcache"
	"github.com/caddya2a/caddy-a2a/internal/card/snapshot"
)

func checkCommand() *cobra.Command {
	var printCard bool
	cmd := &cobra.Command{
		Use:   "check <file|URL>...",
		Short: "Lists a card's errors, repairs and warnings, and prints its digest",
		Long:  "Reads cards as the gateway does, and fails if one is invalid. For a file it makes no network call.",
		Args:  cobra.MinimumNArgs(1),
		RunE: run(func(cmd *cobra.Command, args []string, o output) error {
			if printCard && len(args) > 1 {
				return errors.New("--print takes one card")
			}
			var reports []report
			for _, location := range args {
				source, err := cardSource(cmd, location)
				if err != nil {
					return err
				}
				reports = append(reports, check(cmd.Context(), source))
			}
			if printCard {
				if err := reports[0].printCard(o); err != nil {
					return err
				}
				o.out = o.err
			}
			printReports(o, reports)
			if slices.ContainsFunc(reports, func(r report) bool { return !r.Valid }) {
				return errReported
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&printCard, "print", false, "Print the converted 1.0 card, and the findings on standard error")
	addHeaderFlag(cmd)
	return cmd
}

type report struct {
	Source string `json:"source"`
	Valid  bool   `json:"valid"`
	// Digest is what `pin` takes.
	Digest   string              `json:"digest,omitempty"`
	Findings []agentcard.Finding `json:"findings"`

	card *agentcard.Card
}

func check(ctx context.Context, source *cardcache.Source) report {
	r := report{Source: source.String()}
	document, err := source.Read(ctx)
	if err == nil {
		r.card, err = agentcard.Read(document)
	}
	if invalid, ok := errors.AsType[*agentcard.InvalidError](err); ok {
		r.Findings = invalid.Findings
	} else if err != nil {
		r.Findings = []agentcard.Finding{{Level: agentcard.Error, Message: err.Error()}}
	} else {
		endpoints, dropped := r.card.Endpoints(new(url.URL), source.Locations()...)
		r.Valid, r.Findings = true, slices.Concat(r.card.Findings, dropped, snapshot.AtCardsAddress(endpoints, source), linesNeeded(r.card))
	}
	if content, err := agentcard.ContentOf(document); err == nil && r.Valid {
		r.Digest = content.Digest()
	}
	order := []agentcard.Level{agentcard.Error, agentcard.Warning, agentcard.Repair}
	r.Findings = append([]agentcard.Finding{}, r.Findings...) // never null
	slices.SortStableFunc(r.Findings, func(a, b agentcard.Finding) int { return slices.Index(order, a.Level) - slices.Index(order, b.Level) })
	return r
}

// linesNeeded returns a warning for each thing that the Caddyfile has to add before the
// card's authentication can be enforced.
func linesNeeded(card *agentcard.Card) (findings []agentcard.Finding) {
	warn := func(field, format string, args ...any) {
		findings = append(findings, agentcard.Finding{Level: agentcard.Warning, Field: field, Message: fmt.Sprintf(format, args...)})
	}
	schemes := card.GetSecuritySchemes()
	for _, name := range slices.Sorted(maps.Keys(schemes)) {
		if directive := authn.Directive(schemes[name]); directive != "" {
			warn("securitySchemes."+name, "to enforce it, the Caddyfile needs the block `%s %s { … }`", directive, name)
		} else if schemes[name].GetScheme() != nil {
			warn("securitySchemes."+name, "cannot be enforced; the Caddyfile needs another scheme and a `require` line")
		}
	}
	for i, requirement := range card.GetSecurityRequirements() {
		field := fmt.Sprintf("securityRequirements[%d]", i)
		if len(requirement.GetSchemes()) == 0 {
			warn(field, "lets everyone in; the Caddyfile needs `allow_anonymous`, or a `require` line")
		}
		for _, name := range slices.Sorted(maps.Keys(requirement.GetSchemes())) {
			if schemes[name] == nil && name != agentcard.NotUnderstood {
				warn(field, "names %q, which the card does not define; the Caddyfile needs a scheme block of that name, or a `require` line", name)
			}
		}
	}
	if card.AuthHint != "" {
		warn(card.AuthHint, "asks for authentication, but the card has no requirement; each scheme block in the Caddyfile will be one way in")
	} else if len(card.GetSecurityRequirements()) == 0 {
		warn("securityRequirements", "the card asks for no authentication; the Caddyfile needs a scheme block, or `allow_anonymous`")
	}
	return findings
}

func (r report) printCard(o output) error {
	if !r.Valid {
		return nil
	}
	r.card.StateRequirements()
	converted, err := agentcard.Canonical(r.card.AgentCard)
	if err == nil {
		o.encode(json.RawMessage(converted))
	}
	return err
}

func printReports(o output, reports []report) {
	if o.json {
		o.encode(reports)
		return
	}
	for _, r := range reports {
		verdict := "valid"
		if !r.Valid {
			verdict = "invalid"
		}
		line(o.out, "%s: %s", r.Source, verdict)
		for _, f := range r.Findings {
			line(o.out, "  %-7s  %s", f.Level, f)
		}
		if r.Digest != "" {
			line(o.out, "  %-7s  %s", "digest", r.Digest)
		}
	}
}
