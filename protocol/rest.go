package protocol

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// restPrefix is where a REST endpoint's routes start.
func restPrefix(base string, v Version) string {
	if v == V03 {
		return base + "/v1"
	}
	return base
}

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
		prefix := restPrefix(trimSlash(e.Path), e.Version)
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
	err := c.matchRoute(r, path[len(restPrefix(c.base, c.Version))+1:])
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
	if len(segments) > 1 && segments[0] != "tasks" && c.Version == V1 {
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
		if o.routeIn(c.Version) != route {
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
		var config string
		if err := unescapeSegment(segments[3], &config); err != nil {
			return err
		}
		segments[3] = url.PathEscape(config)
	}
	c.route = "/" + strings.Join(segments, "/")
	return nil
}

func unescapeSegment(escaped string, value *string) *Error {
	text, err := url.PathUnescape(escaped)
	if err != nil || len(text) > maxIDLength || !isSafePathSegment(text) {
		return Errorf(InvalidRequest, "path segment %s is empty, longer than %d bytes, or could be read as part of another route", quote(escaped), maxIDLength)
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
	path := restPrefix(c.base, c.Version)
	if c.tenant != "" {
		path += "/" + url.PathEscape(c.tenant)
	}
	return path + c.route
}

func (s *scan) readREST(method string, body []byte) {
	c := s.call
	params := requestShape(c.Operation, c.Version)
	s.readQuery(params)
	switch {
	case len(body) == 0:
	case method != http.MethodPost && c.Operation != Extension:
		s.fail(Errorf(InvalidRequest, "a %s request takes no body", method))
	default:
		// The members of a JSON-RPC envelope are refused, because a JSON-RPC handler that
		// is mounted at / would run such a body on any path.
		s.readJSON(body, func() { s.object(params, rpcMembers) })
	}
}

var rpcMembers = shape{text("jsonrpc", 0, refuseRPCMember), text("method", 0, refuseRPCMember)}

func refuseRPCMember(s *scan, _ string) {
	s.fail(Errorf(InvalidRequest, "a JSON-RPC envelope was sent to an HTTP+JSON route"))
}

// readQuery checks query parameters by the same rules as body fields (§11.5).
func (s *scan) readQuery(params shape) {
	for key, values := range s.call.query {
		name, _, _ := strings.Cut(key, "[") // Express reads a[]=1 as a
		i, exact := params.find([]byte(name))
		if i < 0 || params[i].take == nil {
			continue
		}
		s.path = append(s.path, params[i].name)
		if !exact || name != key || len(values) > 1 {
			s.invalid("must be in the query once, spelled just so")
		}
		s.take(&params[i], values[0])
		s.path = s.path[:len(s.path)-1]
	}
}
