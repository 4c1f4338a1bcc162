package bridge

import (
	"errors"
	"net/url"
	"path"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// readParams returns the client's parameters as JSON, wherever its binding has
// them. The task and the tenant are not among them: those are always taken from
// the call, which is what the rules have checked.
func (x *exchange) readParams(inQuery []string) (value, *protocol.Error) {
	body := x.request.Body
	if x.call.Binding != protocol.REST {
		inQuery = nil
	}
	fromURL := x.splitQuery(inQuery)

	switch op := x.call.Operation; {
	case x.call.Binding == protocol.JSONRPC:
		t := x.forAgent()
		envelope := t.object("the request", body.Bytes(), "params")
		return envelope.get("params"), t.failure()
	case x.call.Binding == protocol.GRPC:
		switch err := protoToJSON(body, op, x.request.Memory, x.MaxMessage); {
		case errors.Is(err, errTooManyValues):
			return nil, protocol.Errorf(protocol.TooLarge, "the request %v; use another interface, or send the data as a file", err)
		case errors.Is(err, errUnconvertible):
			return nil, protocol.Errorf(protocol.InvalidParams, "the request %v", err)
		default:
			return body.Bytes(), upstream.RequestMemoryError(err)
		}
	case body.Len() > 0:
		return body.Bytes(), nil
	case op == protocol.GetPushConfig || op == protocol.DeletePushConfig:
		fromURL.Set("id", path.Base(x.request.HTTP.URL.Path))
	}
	return queryAsJSON(fromURL), nil
}

// splitQuery returns the named query parameters, and keeps those that are not the
// protocol's for the agent.
func (x *exchange) splitQuery(names []string) url.Values {
	named := url.Values{}
	if x.request.HTTP.URL.RawQuery == "" {
		return named
	}
	others := x.request.HTTP.URL.Query()
	for key, values := range others {
		is := func(name string) bool { return spells([]byte(key), name) }
		if slices.ContainsFunc(names, is) {
			named[key] = slices.DeleteFunc(values, func(text string) bool { return text == "" })
		} else if !is("tenant") && !is("A2A-Version") {
			continue
		}
		delete(others, key)
	}
	x.query = others.Encode()
	return named
}

// queryAsJSON returns an object with a string member for each value.
func queryAsJSON(query url.Values) value {
	object := []byte("{")
	for key, values := range query {
		for _, text := range values {
			if len(object) > 1 {
				object = append(object, ',')
			}
			// Quoting replaces bytes that are not UTF-8, and no valid value has those.
			object, _ = jsontext.AppendQuote(object, key)
			object, _ = jsontext.AppendQuote(append(object, ':'), text)
		}
	}
	return append(object, '}')
}
