package caddymodule

import (
	"crypto/x509"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddya2a/caddy-a2a/internal/textfile"
	"github.com/caddya2a/caddy-a2a/protocol"
)

const maxPEMSize = 4 << 20

// settings turns options into values. It keeps the first error, so that its
// users need check only once.
type settings struct {
	repl *caddy.Replacer
	err  error
}

func (s *settings) fail(format string, args ...any) {
	if s.err == nil {
		s.err = fmt.Errorf(format, args...)
	}
}

func (s *settings) check(option string, err error) {
	if err != nil {
		s.fail("%s: %w", option, err)
	}
}

// text expands {env.NAME} and {file.PATH}, and fails if one is missing or empty.
func (s *settings) text(option, value string) string {
	expanded, err := s.repl.ReplaceOrErr(value, true, false)
	s.check(option, err)
	return expanded
}

func (s *settings) texts(option string, values []string) (expanded []string) {
	for _, value := range values {
		expanded = append(expanded, s.text(option, value))
	}
	return expanded
}

// secret also refuses an unknown placeholder, or a typing error such as
// {evn.KEY} would itself become the secret. No credential starts or ends with
// white space, so what an editor has added there goes.
func (s *settings) secret(option, value string) string {
	expanded := s.text(option, value)
	if _, err := s.repl.ReplaceOrErr(value, false, true); err != nil {
		s.fail(`%s: it holds an unknown placeholder; use {env.NAME} or {file.PATH}, and write a literal brace as \{`, option)
	}
	if expanded = strings.Trim(expanded, " \t\r\n\ufeff"); strings.ContainsFunc(expanded, unicode.IsControl) {
		s.fail("%s: it holds a line break or another control character; a file must hold the value alone, as UTF-8", option)
	}
	return expanded
}

func (s *settings) duration(option string, d caddy.Duration, fallback time.Duration) time.Duration {
	if d < 0 || d > 0 && time.Duration(d) < time.Millisecond {
		s.fail("%s: must be a duration of at least 1ms", option)
	}
	if d == 0 {
		return fallback
	}
	return time.Duration(d)
}

// optional is duration for an option where 0 is a choice.
func (s *settings) optional(option string, d *caddy.Duration, fallback time.Duration) time.Duration {
	if d == nil {
		return fallback
	}
	return s.duration(option, *d, 0)
}

func (s *settings) operations(option string, names []string) (operations []protocol.Operation) {
	for _, name := range names {
		op, ok := protocol.ParseOperation(name)
		if !ok {
			s.fail("%s: %q is no A2A operation, such as SendMessage or CancelTask", option, name)
		}
		operations = append(operations, op)
	}
	return operations
}

// authorities returns nil for no file. The PEM text is its identity.
func (s *settings) authorities(option, file string) (*x509.CertPool, []byte) {
	if file == "" {
		return nil, nil
	}
	text, err := textfile.Read(s.text(option, file), maxPEMSize)
	s.check(option, err)
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(text) {
		s.fail("%s: %s holds no PEM certificate", option, file)
	}
	return roots, text
}
