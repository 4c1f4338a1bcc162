package detect

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
)

// This file compiles the operator's expressions.

const maxExpression = 4 << 10

type pattern struct {
	kind string
	// whole matches a value, and beginning each beginning of one that ends a text.
	whole, beginning *regexp.Regexp
	// unbounded is whole without its \b. It is nil if there is none.
	unbounded *regexp.Regexp
}

func compile(p Pattern) (pattern, error) {
	if len(p.Expression) > maxExpression {
		return pattern{}, errors.New("the expression is longer than 4 KiB; write several patterns of one kind")
	}
	parsed, err := syntax.Parse(p.Expression, syntax.Perl)
	if fault, isSyntax := errors.AsType[*syntax.Error](err); isSyntax { // which quotes the expression, and that may name a secret
		return pattern{}, fmt.Errorf("it is no RE2 expression, which has neither lookarounds nor backreferences: %s", fault.Code)
	}
	compiled := pattern{kind: p.Kind, whole: regexp.MustCompile(p.Expression)}
	if compiled.whole.MatchString("") {
		return pattern{}, errors.New("the expression matches the empty text, and so matches everywhere")
	}
	if removeBoundaries(parsed) {
		compiled.unbounded, err = regexp.Compile(parsed.String())
	}
	if err == nil {
		compiled.beginning, err = regexp.Compile(`(?:` + orEnd(parsed).String() + `)\z`)
	}
	if err != nil {
		return pattern{}, errors.New("the expression is too complex; write several patterns of one kind")
	}
	return compiled, nil
}

// removeBoundaries takes each \b out of an expression, and reports whether there was one.
func removeBoundaries(re *syntax.Regexp) (hadAny bool) {
	if re.Op == syntax.OpWordBoundary {
		re.Op = syntax.OpEmptyMatch
		return true
	}
	for _, sub := range re.Sub {
		hadAny = removeBoundaries(sub) || hadAny
	}
	return hadAny
}

// orEnd lets the end of the text stand for each character and each assertion of an expression. That then also
// matches if the text ends anywhere inside a match.
func orEnd(re *syntax.Regexp) *syntax.Regexp {
	if re.Op == syntax.OpLiteral && len(re.Rune) > 1 {
		characters := &syntax.Regexp{Op: syntax.OpConcat}
		for _, r := range re.Rune {
			characters.Sub = append(characters.Sub, &syntax.Regexp{Op: syntax.OpLiteral, Flags: re.Flags, Rune: []rune{r}})
		}
		re = characters
	}
	if len(re.Sub) == 0 {
		return &syntax.Regexp{Op: syntax.OpAlternate, Sub: []*syntax.Regexp{re, {Op: syntax.OpEndText}}}
	}
	for i, sub := range re.Sub {
		re.Sub[i] = orEnd(sub)
	}
	return re
}
