package caddymodule

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/caddya2a/caddy-a2a/authn"
)

// Caddy logs requests as they arrived: in the access log, in the error log, and in the debug
// log of several handlers. It hides only Authorization and cookies. This file hides all other
// credentials, in every log of the config and whether or not a request reaches an a2a handler.

// redacted is what Caddy writes in place of a credential.
const redacted = "REDACTED"

// isCredential reports whether a header or a query parameter holds a credential for any
// agent of the config.
func (a *app) isCredential(field authn.Field) bool {
	a.adding.RLock()
	defer a.adding.RUnlock()
	return field.IsUsualCredential() || slices.ContainsFunc(a.handlers, func(h *Handler) bool {
		// During a rollout, clients still send the agent's own credential.
		return h.gateway.IsCredential(field) || field.IsHeader(h.agentAuthHeader)
	})
}

// urlQuery matches the query of a URL, also of one that is quoted in a sentence.
var urlQuery = regexp.MustCompile(`\?\S+`)

// redact hides the credentials in the queries in a text, and valid keys anywhere in it. It
// leaves all else as it is written.
func (a *app) redact(text string) string {
	return authn.HideKeys(urlQuery.ReplaceAllStringFunc(text, a.redactQuery), redacted, a.isCredential)
}

// redactQuery takes and returns a query with its question mark.
func (a *app) redactQuery(query string) string {
	pairs := strings.Split(query[1:], "&")
	for i, pair := range pairs {
		name, value, hasValue := strings.Cut(pair, "=")
		if hasValue && a.isCredential(authn.QueryField(name, value)) {
			pairs[i] = name + "=" + redacted
		}
	}
	return "?" + strings.Join(pairs, "&")
}

// redactHeader returns a copy of a header without credentials. Those may also be in a URL
// that it holds, as Referer and Location do.
func (a *app) redactHeader(header http.Header) http.Header {
	header = header.Clone()
	for name, values := range header {
		for i, value := range values {
			values[i] = redacted
			if !a.isCredential(authn.HeaderField(name, value)) {
				values[i] = a.redact(value)
			}
		}
	}
	return header
}

// redactFields returns a copy of a log entry's fields. It respects the server option
// log_credentials, with which the operator asks for them.
func (a *app) redactFields(fields []zapcore.Field) []zapcore.Field {
	fields = slices.Clone(fields)
	for i, field := range fields {
		switch value := field.Interface.(type) {
		case caddyhttp.LoggableHTTPRequest:
			if !value.ShouldLogCredentials {
				request := *value.Request
				request.RequestURI, request.Header = a.redact(request.RequestURI), a.redactHeader(request.Header)
				fields[i].Interface = caddyhttp.LoggableHTTPRequest{Request: &request}
			}
		case caddyhttp.LoggableHTTPHeader:
			if !value.ShouldLogCredentials {
				fields[i].Interface = caddyhttp.LoggableHTTPHeader{Header: a.redactHeader(value.Header)}
			}
		case error:
			text := fmt.Sprint(value) // Unlike Error, this does not panic on a nil pointer.
			if hidden := a.redact(text); hidden != text {
				fields[i] = zap.String(field.Key, hidden)
			}
		default:
			fields[i].String = a.redact(field.String)
		}
	}
	return fields
}

// redactingCore is a log that takes no credentials.
type redactingCore struct {
	zapcore.Core
	app *app
}

func (a *app) wrapLog(core zapcore.Core) zapcore.Core { return redactingCore{core, a} }

// With implements zapcore.Core. reverse_proxy calls it for each request, and seldom logs
// anything. So a request is redacted only once it is needed.
func (c redactingCore) With(fields []zapcore.Field) zapcore.Core {
	if slices.ContainsFunc(fields, func(f zapcore.Field) bool { _, is := f.Interface.(caddyhttp.LoggableHTTPRequest); return is }) {
		return redactingCore{zapcore.NewLazyWith(redactOnWith(c), fields), c.app}
	}
	return redactingCore{c.Core.With(c.app.redactFields(fields)), c.app}
}

// redactOnWith redacts the fields that are added to a log, and no others.
type redactOnWith redactingCore

func (c redactOnWith) With(fields []zapcore.Field) zapcore.Core {
	return c.Core.With(c.app.redactFields(fields))
}

// Check implements zapcore.Core. The wrapped log still decides which entries it takes.
func (c redactingCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	accepted := c.Core.Check(entry, nil)
	if accepted == nil {
		return checked
	}
	return checked.AddCore(entry, acceptedEntry{c, accepted})
}

// Write implements zapcore.Core.
func (c redactingCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	entry.Message = c.app.redact(entry.Message)
	return c.Core.Write(entry, c.app.redactFields(fields))
}

// acceptedEntry writes one entry to the logs that have accepted it.
type acceptedEntry struct {
	redactingCore
	accepted *zapcore.CheckedEntry
}

func (e acceptedEntry) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	entry.Message = e.app.redact(entry.Message)
	e.accepted.Entry, e.accepted.ErrorOutput = entry, os.Stderr
	e.accepted.Write(e.app.redactFields(fields)...)
	return nil
}
