package mcp

import (
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// arguments are the members of an object that a model has written. Of all the faults that
// are found while they are read, the first is kept.
type arguments struct {
	// prefix leads to the object, such as "files[0].". It is empty for a tool's own arguments.
	prefix string
	values map[string]value
	fault  **protocol.Error
}

// maxShortText limits an id, a file's name and a media type, as they are written in JSON.
// The limits of A2A calls apply to them too.
const maxShortText = 16 << 10

// readArguments takes an object that may have only the named members.
func readArguments(object value, names []string) arguments {
	return arguments{fault: new(*protocol.Error)}.nested("", object, names)
}

// nested reads an object within the arguments.
func (a arguments) nested(field string, object value, names []string) arguments {
	inner := arguments{values: map[string]value{}, fault: a.fault}
	if field != "" {
		inner.prefix = field + "."
	} else {
		field = "the arguments"
	}
	if object.given() && object.kind() != '{' {
		a.fail(field, "must be an object")
	}
	for key, member := range object.members {
		switch name := key.text(); {
		case !slices.Contains(names, name):
			inner.fail(clipped(name, maxName), "is not known; use only "+strings.Join(names, ", "))
			return inner
		case inner.values[name] != nil:
			inner.fail(name, "is given more than once")
		default:
			inner.values[name] = member
		}
	}
	return inner
}

func (a arguments) fail(name, why string) {
	if *a.fault == nil {
		*a.fault = protocol.Errorf(protocol.InvalidParams, "%s%s %s", a.prefix, name, why)
	}
}

// text returns a member that is a string, or nil if it is not given.
func (a arguments) text(name string) value {
	v := a.values[name]
	if v.given() && v.kind() != '"' {
		a.fail(name, "must be a string")
	} else if v.given() {
		return v
	}
	return nil
}

// shortText is text for a name or an id.
func (a arguments) shortText(name string) value {
	v := a.text(name)
	if len(v) > maxShortText {
		a.fail(name, "is too long")
		return nil
	}
	return v
}

// taskID returns the argument task_id, which has to be there.
func (a arguments) taskID() value {
	id := a.shortText("task_id")
	if id == nil {
		a.fail("task_id", "is required")
	}
	return id
}
