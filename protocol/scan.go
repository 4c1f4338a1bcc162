package protocol

import (
	"bytes"
	"fmt"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// scan is the state of one pass over a request or a response. It keeps the first
// fault and reads on, so that the error can still carry the request's id.
type scan struct {
	call       *Call
	err        *Error
	path       []string // field names down to the current one
	isResponse bool

	// keyBytes holds, for each depth of a request, the length of the keys that lead
	// to the current value. An agent's keys have no limit.
	keyBytes [maxDepth + 1]int

	dec    jsontext.Decoder
	source bytes.Buffer
	input  []byte
	broken bool // the JSON cannot be read any further
	rpc    rpcState

	sawMessage     bool
	repeatedTenant string
	webhooksBefore int
	part           struct {
		implied []string
		typed   bool
	}
	response responseState
}

var scans = sync.Pool{New: func() any { return &scan{path: make([]string, 0, 16)} }}

func newScan(c *Call) *scan {
	s := scans.Get().(*scan)
	s.call, s.isResponse = c, false
	return s
}

func newResponseScan(c *Call) *scan {
	s := newScan(c)
	s.isResponse = true
	return s
}

// depthLimit is the most that JSON may nest. A response has room for a task, or a
// list, around the deepest request. Otherwise one caller's message could make a
// list unreadable for all.
func (s *scan) depthLimit() int {
	if s.isResponse {
		return 2 * maxDepth
	}
	return maxDepth
}

func (s *scan) release() {
	s.source = bytes.Buffer{}
	s.dec.Reset(&s.source)
	s.call, s.err, s.path, s.input, s.broken = nil, nil, s.path[:0], nil, false
	s.rpc, s.response = rpcState{}, responseState{}
	s.sawMessage, s.repeatedTenant = false, ""
	s.part.implied, s.part.typed = s.part.implied[:0], false
	scans.Put(s)
}

func (s *scan) fail(err *Error) {
	if s.err == nil {
		s.err = err
	}
}

func (s *scan) field() string { return strings.Join(s.path, ".") }

// invalid reports a fault in the current field.
func (s *scan) invalid(format string, args ...any) {
	if s.err != nil {
		return
	}
	name := s.field()
	reason := InvalidParams
	switch {
	case s.call.Binding == JSONRPC && !s.rpc.inParams && s.input != nil:
		reason = InvalidRequest
	case name == "":
		name = "the parameters"
	}
	s.err = Errorf(reason, "%s %s", name, fmt.Sprintf(format, args...))
	s.err.Field = s.field()
}

func tooDeep() *Error {
	return Errorf(InvalidRequest, "the body is nested more than %d levels deep", maxDepth)
}

// take hands a scalar to its field. Empty means unset, as in proto3.
func (s *scan) take(f *field, value string) {
	if len(value) > f.maxLength() {
		s.invalid("is longer than %d bytes", f.maxLength())
	} else if value != "" {
		f.take(s, value)
	}
}

// agree sets a value that several places may give, but not differently.
func (s *scan) agree(slot *string, value string) {
	if *slot != "" && *slot != value {
		s.invalid("contradicts another part of the request")
		return
	}
	*slot = value
}

// inside runs read between the field's hooks.
func (s *scan) inside(f *field, read func()) {
	if f.enter != nil {
		f.enter(s)
	}
	read()
	if f.leave != nil {
		f.leave(s)
	}
}
