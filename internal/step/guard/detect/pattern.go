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
}

func compile(p Pattern) (pattern, error) {
	if len(p.Expression) > maxExpression {
		return pattern{}, errors.New("the expression is longer than 4 KiB; write several patterns of one kind")
	}
	beginnings, err := anyBeginningOf(p.Expression)
	if fault, isSyntax := errors.AsType[*syntax.Error](err); isSyntax { // which quotes the expression, and that may name a secret
		return pattern{}, fmt.Errorf("it is no RE2 expression, which has neither lookarounds nor backreferences: %s", fault.Code)
	}
	compiled := pattern{kind: p.Kind, whole: regexp.MustCompile(p.Expression)}
	if compiled.whole.MatchString("") {
		return pattern{}, errors.New("the expression matches the empty text, and so matches everywhere")
	}
	compiled.beginning, err = regexp.Compile(`(?:` + beginnings + `)\z`)
	if err != nil {
		return pattern{}, errors.New("the expression is too complex; write several patterns of one kind")
	}
	return compiled, nil
}

// anyBeginningOf returns an expression that also matches if the text ends anywhere inside a match of another.
func anyBeginningOf(expression string) (string, error) {
	parsed, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return "", err
	}
	return orEnd(parsed).String(), nil
}

// orEnd lets the end of the text stand for each character and each assertion of an expression.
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
