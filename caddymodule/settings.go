package caddymodule

import (
	"crypto/x509"
	"fmt"
	"net/http"
	"strings"
	"time"
	"unicode"

	"github.com/caddyserver/caddy/v2"
	"golang.org/x/net/http/httpguts"

	"github.com/caddya2a/caddy-a2a/internal/base/textfile"
	"github.com/caddya2a/caddy-a2a/protocol"
)

const maxPEMSize = 4 << 20

// settings turns options into values. It keeps the first error, so that its
// users need check only once.
type settings struct {
	repl *caddy.Replacer
	err  error
}

func newSettings() *settings { return &settings{repl: caddy.NewReplacer()} }

// changing is for a value that may be in a file which changes. It reads the value now, so
// that a mistake stops the config from loading, and returns a function that reads it anew.
func changing[T any](s *settings, read func(*settings) T) (initial T, current func() (T, error)) {
	return read(s), func() (T, error) {
		now := newSettings()
		value := read(now)
		return value, now.err
	}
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

// padding is what an editor may have put around a secret. No credential starts
// or ends with it.
const padding = " \t\r\n\ufeff"

// secret also refuses an unknown placeholder, or a typing error such as
// {evn.KEY} would itself become the secret. It trims each placeholder's value,
// which may stand in the middle, as in "Bearer {file.PATH}".
func (s *settings) secret(option, value string) string {
	if _, err := s.repl.ReplaceOrErr(value, false, true); err != nil {
		s.fail(`%s: it holds an unknown placeholder; use {env.NAME} or {file.PATH}, and write a literal brace as \{`, option)
	}
	expanded, err := s.repl.ReplaceFunc(value, func(name string, found any) (any, error) {
		if trimmed := strings.Trim(caddy.ToString(found), padding); trimmed != "" {
			return trimmed, nil
		}
		return nil, fmt.Errorf("{%s} is empty", name)
	})
	s.check(option, err)
	expanded = strings.Trim(expanded, padding)
	if strings.ContainsFunc(expanded, unicode.IsControl) {
		s.fail("%s: it holds a line break or another control character; a file must hold the value alone, as UTF-8", option)
	}
	return expanded
}

// header expands the headers of a block. Their values may be secret.
func (s *settings) header(block string, lines map[string][]string) http.Header {
	header := http.Header{}
	for name, values := range lines {
		for _, value := range values {
			value = s.secret(block+": header "+name, value)
			if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
				s.fail("%s: header %q: it is no valid HTTP header", block, name)
			}
			header.Add(name, value)
		}
	}
	return header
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
