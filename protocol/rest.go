package protocol

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/caddya2a/caddy-a2a/internal/view"
)

// matchREST finds the route for an escaped path. Interfaces may overlap (1.0 at /v1 and
// 0.3 at /). It prefers one of the requested version, and among those the one with the
// longest prefix.
func (c *Call) matchREST(r *http.Request, path string) *Error {
	var best *Endpoint
	bestRank := -1
	for i, e := range c.router.endpoints {
		if e.Binding != REST {
			continue
		}
		prefix := trimSlash(e.Path) + e.Version.Traits().RESTPrefix
		if !strings.HasPrefix(path, prefix+"/") {
			continue
		}
		rank := len(prefix)
		if e.Version == c.requestedVersion {
			rank += len(path)
		}
		if rank > bestRank {
			best, bestRank = &c.router.endpoints[i], rank
		}
	}
	if best == nil {
		return noRoute()
	}
	c.base, c.Version = trimSlash(best.Path), best.Version
	err := c.matchRoute(r, path[len(c.base+c.Version.Traits().RESTPrefix)+1:])
	if err != nil && err.Reason == MethodNotFound && slices.Contains(c.router.extensions, path) {
		c.Operation, c.tenant, c.TaskID = Extension, "", ""
		return nil
	}
	return err
}

func noRoute() *Error {
	return Errorf(MethodNotFound, "no A2A interface is at this path; the Agent Card lists those there are")
}

// matchRoute reads what follows the interface's prefix. It compares escaped
// segments letter for letter, as the strictest server does.
func (c *Call) matchRoute(r *http.Request, path string) *Error {
	segments := strings.SplitN(path, "/", 7)
	if len(segments) > 1 && segments[0] != "tasks" && c.Version.Traits().HasTenants {
		if err := unescapeSegment(segments[0], &c.tenant); err != nil {
			return err
		}
		segments = segments[1:]
	}

	pattern := slices.Clone(segments)
	var task, verb string
	if len(segments) > 1 {
		task = segments[1]
		if i := strings.LastIndexByte(task, ':'); i >= 0 && (task[i:] == ":cancel" || task[i:] == ":subscribe") {
			task, verb = task[:i], task[i:]
		}
		pattern[1] = "{task}" + verb
	}
	if len(segments) > 3 {
		pattern[3] = "{config}"
	}
	route := "/" + strings.Join(pattern, "/")

	var allowed []string
	for _, o := range operations {
		if o.namesIn(c.Version.Traits()).route != route {
			continue
		}
		allowed = append(allowed, o.methods)
		if requireMethod(r, o.methods) == nil {
			c.Operation = o.name
		}
	}
	if allowed == nil {
		return noRoute()
	}
	if c.Operation == "" {
		return requireMethod(r, strings.Join(allowed, ", "))
	}

	if len(segments) > 1 {
		if err := unescapeSegment(task, &c.TaskID); err != nil {
			return err
		}
		segments[1] = url.PathEscape(c.TaskID) + verb
	}
	if len(segments) > 3 {
		if err := unescapeSegment(segments[3], &c.ConfigID); err != nil {
			return err
		}
		segments[3] = url.PathEscape(c.ConfigID)
	}
	c.route = "/" + strings.Join(segments, "/")
	return nil
}

func unescapeSegment(escaped string, value *string) *Error {
	text, err := url.PathUnescape(escaped)
	if err != nil || len(text) > view.MaxID || !isSafePathSegment(text) {
		return Errorf(InvalidRequest, "path segment %s is empty, longer than %d bytes, or could be read as part of another route", quote(escaped), view.MaxID)
	}
	*value = text
	return nil
}

// isSafePathSegment reports whether text is safe as a path segment, so that every server reads
// it as a value and not as part of a route. Some servers decode the path before routing,
// some ignore case, some resolve dots, and some try the tenant routes first.
func isSafePathSegment(text string) bool {
	lower := strings.ToLower(text)
	switch lower {
	case "", ".", "..", "tasks", "extendedagentcard", "message:send", "message:stream":
		return false
	}
	return utf8.ValidString(text) && !strings.ContainsAny(text, `/\`) && !strings.ContainsFunc(text, unicode.IsControl) &&
		!strings.Contains(lower, ":cancel") && !strings.Contains(lower, ":subscribe")
}

// restPath returns the path to forward to. It includes the tenant, since the path is the
// only place from which all servers read it.
func (c *Call) restPath() string {
	path := c.base + c.Version.Traits().RESTPrefix
	if c.tenant != "" {
		path += "/" + url.PathEscape(c.tenant)
	}
	return path + c.route
}
