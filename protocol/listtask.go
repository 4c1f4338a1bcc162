package protocol

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
)

// This file lets the gateway build a ListTasks response itself, from single tasks that it
// fetches with GetTask.

// WithoutFilter turns a forwarded ListTasks request into one for all tasks, and
// returns it with its body. Of the client's parameters only the tenant stays.
func (c *Call) WithoutFilter(r *http.Request) (*http.Request, []byte, error) {
	r = r.Clone(r.Context())
	switch c.Binding {
	case REST:
		query := r.URL.Query()
		known := slices.Concat(requestShape(ListTasks, c.Version), requestShape(GetTask, c.Version), new(ListFilter).shape(c.Version))
		for key := range query {
			name, _, _ := strings.Cut(key, "[")
			if i, _ := known.find([]byte(name)); i >= 0 {
				delete(query, key)
			}
		}
		r.URL.RawQuery = query.Encode()
		return r, nil, nil
	case GRPC:
		return r, wire.Frame(c.tenantField()), nil
	}
	body, err := c.RPCRequest(nil)
	return r, body, err
}

// tenantField returns the tenant, encoded as field 1 of a protobuf request.
func (c *Call) tenantField() []byte {
	if c.Endpoint.Tenant == "" {
		return nil
	}
	return appendBytes(nil, 1, []byte(c.Endpoint.Tenant))
}

// The field numbers of GetTaskRequest.
const (
	getTaskIDField        protowire.Number = 2
	getTaskHistoryField   protowire.Number = 3
	getTaskNameField03    protowire.Number = 1
	getTaskHistoryField03 protowire.Number = 2
)

// TaskRequest turns a request from [Call.WithoutFilter] into a GetTask on the same
// interface. It returns the new request, its body, and the call that reads its response.
// A negative historyLength stands for no limit.
func (c *Call) TaskRequest(r *http.Request, id string, historyLength int) (*http.Request, []byte, *Call, error) {
	get := *c
	get.Operation, get.TaskID, get.ContextID = GetTask, id, ""
	if c.Version == V03 && historyLength == 0 { // some 0.3 agents take 0 for "no limit"
		historyLength = 1
	}
	inPath := c.Binding == REST || c.Binding == GRPC && c.Version == V03
	if inPath && !isSafePathSegment(id) {
		return nil, nil, nil, errors.New("the task's id cannot stand in a path")
	}

	r = r.Clone(r.Context())
	switch c.Binding {
	case REST:
		get.route = "/tasks/" + url.PathEscape(id)
		setPath(r, get.restPath())
		if historyLength >= 0 {
			r.URL.RawQuery = strings.TrimPrefix(r.URL.RawQuery+"&historyLength="+strconv.Itoa(historyLength), "&")
		}
		return r, nil, &get, nil
	case GRPC:
		service, message, lengthField := grpcService, appendBytes(c.tenantField(), getTaskIDField, []byte(id)), getTaskHistoryField
		if c.Version == V03 {
			service, message, lengthField = grpcService03, appendBytes(nil, getTaskNameField03, []byte("tasks/"+id)), getTaskHistoryField03
		}
		if historyLength >= 0 {
			message = appendNumber(message, lengthField, historyLength)
		}
		setPath(r, service+string(GetTask))
		return r, wire.Frame(message), &get, nil
	}
	params := struct {
		Tenant        string `json:"tenant,omitempty"`
		ID            string `json:"id"`
		HistoryLength *int   `json:"historyLength,omitzero"`
	}{Tenant: c.Endpoint.Tenant, ID: id}
	if historyLength >= 0 {
		params.HistoryLength = &historyLength
	}
	encoded, err := json.Marshal(params)
	if err == nil {
		encoded, err = get.RPCRequest(encoded)
	}
	return r, encoded, &get, err
}

// ReadTask reads the fields that a list needs from a task, such as the [Call.Result] of
// GetTask. It keeps none of the task's bytes.
func (c *Call) ReadTask(task []byte) (ListedTask, error) {
	s := newResponseScan(c)
	defer s.release()
	if c.Binding == GRPC {
		s.message(task, taskShape)
	} else {
		s.readJSON(task, func() { s.object(taskShape, nil) })
	}
	if s.err != nil {
		return ListedTask{}, s.err
	}
	found := s.response
	if len(found.ids.Tasks) == 0 {
		return ListedTask{}, errNoTaskID
	}
	return ListedTask{ID: found.ids.Tasks[0], ContextID: cmp.Or(found.ids.Contexts...), State: found.status.State, Updated: found.status.Updated}, nil
}

// KeepTask stores a copy of the task's bytes in listed, without the artifacts and the
// history that the filter does not ask for.
func (c *Call) KeepTask(listed *ListedTask, task []byte, filter ListFilter) {
	if c.Binding == GRPC {
		listed.encoded = trimProtoTask(task, filter)
	} else {
		listed.encoded = c.trimJSONTask(task, filter)
	}
}

// Field numbers of Task, which are the same in both versions.
const (
	artifactsField protowire.Number = 4
	historyField   protowire.Number = 5
)

// excessHistory returns how many of a task's oldest messages the filter leaves out.
func (f ListFilter) excessHistory(messages int) int {
	if f.HistoryLength < 0 {
		return 0
	}
	return messages - f.HistoryLength
}

func trimProtoTask(task []byte, filter ListFilter) []byte {
	messages := 0
	eachField(task, func(number protowire.Number, _ protowire.Type, _ []byte) bool {
		if number == historyField {
			messages++
		}
		return true
	})
	trimmed, excess := make([]byte, 0, len(task)), filter.excessHistory(messages)
	for len(task) > 0 {
		number, _, length := protowire.ConsumeField(task)
		switch {
		case length < 0: // ReadTask has refused such a task
			return nil
		case number == historyField && excess > 0:
			excess--
		case number != artifactsField || filter.IncludeArtifacts:
			trimmed = append(trimmed, task[:length]...)
		}
		task = task[length:]
	}
	return withoutSpareCapacity(trimmed)
}

func (c *Call) trimJSONTask(task []byte, filter ListFilter) []byte {
	s := newResponseScan(c)
	defer s.release()
	const noArtifacts = `"artifacts":[],`
	trimmed := append(make([]byte, 0, len(task)+len(noArtifacts)), '{')
	lacksArtifacts := filter.IncludeArtifacts
	s.readJSON(task, func() {
		for s.token(); !s.broken && s.dec.PeekKind() != '}'; {
			quoted := s.skip()
			if s.broken {
				return
			}
			name, _ := unquote(quoted)
			isArray, opening := s.dec.PeekKind() == '[', ":"
			var value []byte
			switch {
			case string(name) == "artifacts" && (!filter.IncludeArtifacts || !isArray), string(name) == "history" && filter.HistoryLength == 0:
				s.skip()
				continue
			case string(name) == "history" && isArray:
				opening, value = ":[", s.readHistoryTail(filter)
			default:
				lacksArtifacts = lacksArtifacts && string(name) != "artifacts"
				value = s.skip()
			}
			trimmed = append(append(append(append(trimmed, quoted...), opening...), value...), ',')
		}
		s.token()
	})
	if lacksArtifacts {
		trimmed = append(trimmed, noArtifacts...)
	}
	trimmed[len(trimmed)-1] = '}' // in place of the last comma
	return withoutSpareCapacity(trimmed)
}

// readHistoryTail reads a history array, and returns its text from the first message that
// the filter keeps to the closing bracket.
func (s *scan) readHistoryTail(filter ListFilter) []byte {
	var starts []int64
	for s.token(); !s.broken && s.dec.PeekKind() != ']'; s.skip() {
		starts = append(starts, s.dec.InputOffset())
		starts = starts[max(0, filter.excessHistory(len(starts))):]
		if filter.HistoryLength < 0 {
			starts = starts[:1]
		}
	}
	starts = append(starts, s.dec.InputOffset())
	s.token()
	return s.since(starts[0])
}

// withoutSpareCapacity copies data if trimming has left more than an eighth of its
// capacity unused, so that the rest can be freed.
func withoutSpareCapacity(data []byte) []byte {
	if len(data) < cap(data)*7/8 {
		return slices.Clone(data)
	}
	return data
}
