package mcp

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// arguments are the members of an object that a model has written. Of all the faults that
// are found while they are read, the first is kept.
type arguments struct {
	// prefix leads to the object, such as "files[0].". It is empty for a tool's own arguments.
	prefix string
	values map[string]view.Value
	*reading
}

// reading is what the arguments of one call share.
type reading struct {
	fault *protocol.Error
	// copies covers the strings that have been decoded, whose length is copied.
	copies buffer.Reservation
	copied int
}

// readArguments takes an object that may have only the named members. Its copies must be released.
func readArguments(object view.Value, names []string, memory *buffer.Account) arguments {
	a := arguments{reading: &reading{copies: memory.Reservation(buffer.Request)}}
	return a.nested("", object, names)
}

// decode returns the content of a string, or nil if there is no memory for that.
func (r *reading) decode(text view.Value) []byte {
	r.copied += len(text.Raw())
	if err := r.copies.Resize(r.copied); err != nil {
		r.fault = cmp.Or(r.fault, upstream.RequestError(err))
		return nil
	}
	return text.AppendText(make([]byte, 0, len(text.Raw())))
}

// nested reads an object within the arguments.
func (a arguments) nested(field string, object view.Value, names []string) arguments {
	inner := arguments{values: map[string]view.Value{}, reading: a.reading}
	object = a.unquoted(object)
	if field != "" {
		inner.prefix = field + "."
	} else {
		field = "the arguments"
	}
	if !object.IsObject() {
		if !object.Empty() {
			a.fail(field, "must be an object")
		}
		return inner
	}
	for name, member := range object.Members() {
		switch _, isRepeated := inner.values[name]; {
		case !slices.Contains(names, name):
			if strings.ContainsAny(name, "0123456789@") { // The error is logged, and no guard has seen the name.
				name = "a name"
			}
			inner.fail(clipped(name, maxName), "is not known; use only "+strings.Join(names, ", "))
			return inner
		case isRepeated:
			inner.fail(name, "is given more than once")
		default:
			inner.values[name] = member
		}
	}
	return inner
}

func (a arguments) fail(name, why string) {
	if a.fault == nil {
		a.fault = protocol.Errorf(protocol.InvalidParams, "%s%s %s", a.prefix, name, why)
	}
}

// get returns a member. A model that has to write every argument gives null, "", {} or [] for one
// that it does not mean, so such a member is absent.
func (a arguments) get(name string) view.Value {
	if v := a.values[name]; !v.Empty() {
		return v
	}
	return view.Value{}
}

// unquoted returns the JSON inside a string, as some clients send an object or an array. It
// returns any other value as it is.
func (r *reading) unquoted(v view.Value) view.Value {
	if !v.IsText() {
		return v
	}
	json := bytes.TrimSpace(r.decode(v))
	if inner := view.Request(view.JSON, nil, json); len(json) == 0 || inner.Err() == nil {
		return inner.Root()
	}
	return v
}

// text returns a member that is a string.
func (a arguments) text(name string) view.Value {
	v := a.get(name)
	if v.Given() && !v.IsText() {
		a.fail(name, "must be a string")
		return view.Value{}
	}
	return v
}

// shortText returns the content of a string of up to a number of bytes, such as an id.
func (a arguments) shortText(name string, limit int) string {
	// An escape takes six bytes at most, so a string that is cut off is still too long.
	text := a.text(name).TextUpTo(6*limit + 16)
	if len(text) > limit {
		a.fail(name, "is longer than "+strconv.Itoa(limit)+" bytes")
		return ""
	}
	return text
}

// taskID returns the argument task_id, which has to be there.
func (a arguments) taskID() string {
	id := a.shortText("task_id", view.MaxID)
	if id == "" {
		a.fail("task_id", "is required")
	}
	return id
}

// count returns a member that is a whole number from 1 up to a limit, or 0 if it is absent. Some clients
// write a number with a fraction, or as a string. 0 is the empty number.
func (a arguments) count(name string, limit int) int {
	v := a.get(name)
	if !v.Given() {
		return 0
	}
	number, err := strconv.ParseFloat(v.Scalar(), 64)
	if err != nil || number < 0 || number > float64(limit) || number != float64(int(number)) {
		a.fail(name, "must be a whole number from 1 to "+strconv.Itoa(limit))
		return 0
	}
	return int(number)
}
