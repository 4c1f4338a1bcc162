package protocol

import (
	"bytes"
	"cmp"
	"errors"
	"net/http"
	"strconv"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
)

// Page is one page of a ListTasks response.
type Page struct {
	Tasks     []ListedTask
	NextToken string
	// Size and Total are used by [Call.EncodePage]. [Call.ReadPage] leaves them zero.
	Size, Total int
}

// ListedTask is a task in a page. It keeps the agent's own bytes.
type ListedTask struct {
	ID        string
	ContextID string
	State     a2apb.TaskState
	Updated   time.Time // zero if the agent does not say
	encoded   []byte
}

// Size returns the number of bytes that the task keeps.
func (t ListedTask) Size() int { return len(t.encoded) }

// MaxPageSize is the most tasks that a ListTasks call may ask for.
const MaxPageSize = 100

// CheckPageSize refuses a ListTasks call whose page size is outside the range that
// a2a.proto allows. The gateway needs this check when it rewrites the call, as the agent
// then never sees the client's page size.
func (c *Call) CheckPageSize() *Error {
	if c.PageSize < 0 || c.PageSize > MaxPageSize || c.PageSize == 0 && c.hasPageSize {
		return &Error{Reason: InvalidParams, Field: "pageSize", Message: "pageSize must be between 1 and " + strconv.Itoa(MaxPageSize)}
	}
	return nil
}

// PageQuery says which page of the agent's list to ask for.
type PageQuery struct {
	Token     string
	Size      int
	NoHistory bool
}

// PageRequest turns a forwarded ListTasks request, and its body, into one for
// another page with the same filters.
func (c *Call) PageRequest(r *http.Request, body []byte, page PageQuery) (*http.Request, []byte, error) {
	token, size := page.Token, page.Size
	r = r.Clone(r.Context())
	delete(r.Header, "If-None-Match")
	switch c.Binding {
	case REST:
		query := r.URL.Query()
		for _, name := range [...]string{"page_size", "page_token", "pageToken"} {
			query.Del(name)
		}
		query.Set("pageSize", strconv.Itoa(size))
		if token != "" {
			query.Set("pageToken", token)
		}
		if page.NoHistory {
			query.Del("history_length")
			query.Set("historyLength", "0")
		}
		r.URL.RawQuery = query.Encode()
		return r, nil, nil
	case GRPC:
		message, err := wire.Unframe(body)
		params := requestShape(ListTasks, c.Version)
		sizeAt, _ := params.find([]byte("pageSize"))
		tokenAt, _ := params.find([]byte("pageToken"))
		// The new values are simply appended: if a field occurs twice, protobuf uses the
		// last.
		message = appendNumber(message[:len(message):len(message)], params[sizeAt].number, size)
		if page.NoHistory { // historyLength follows pageToken in both versions
			message = appendNumber(message, params[tokenAt].number+1, 0)
		}
		return r, wire.Frame(appendBytes(message, params[tokenAt].number, []byte(token))), err
	}

	var request struct {
		Params map[string]jsontext.Value `json:"params"`
		Rest   map[string]jsontext.Value `json:",embed"` //nolint:staticcheck // it does not know this JSON package
	}
	if err := json.Unmarshal(body, &request, jsonOptions...); err != nil {
		return nil, nil, err
	}
	if request.Params == nil {
		request.Params = map[string]jsontext.Value{}
	}
	quoted, err := jsontext.AppendQuote(nil, token)
	if err != nil {
		return nil, nil, err
	}
	p := request.Params
	p["pageSize"], p["pageToken"] = jsontext.Value(strconv.Itoa(size)), quoted
	delete(p, "page_size")
	delete(p, "page_token")
	if page.NoHistory {
		p["historyLength"] = jsontext.Value("0")
		delete(p, "history_length")
	}
	if c.Version == V03 { // 0.3's JSON-RPC does not define ListTasks, so servers differ in spelling
		p["page_size"], p["page_token"] = p["pageSize"], quoted
	}
	body, err = json.Marshal(request, jsonOptions...)
	return r, body, err
}

type pageJSON struct {
	Tasks     []jsontext.Value `json:"tasks"`
	NextToken string           `json:"nextPageToken"`
	Size      int              `json:"pageSize"`
	Total     int              `json:"totalSize"`

	SnakeNextToken string `json:"next_page_token,omitzero"`
	SnakeSize      int    `json:"page_size,omitzero"`
	SnakeTotal     int    `json:"total_size,omitzero"`
}

var errNoTaskID = errors.New("a listed task has no id")

// ReadPage reads the [Call.Result] of ListTasks.
func (c *Call) ReadPage(result []byte) (Page, error) {
	if c.Binding == GRPC {
		return c.readProtoPage(result)
	}
	var listed pageJSON
	if err := json.Unmarshal(result, &listed, jsonOptions...); err != nil {
		return Page{}, err
	}
	page := Page{NextToken: cmp.Or(listed.NextToken, listed.SnakeNextToken)}
	for _, encoded := range listed.Tasks {
		task, err := c.ReadTask(encoded)
		if err != nil {
			return Page{}, err
		}
		task.encoded = encoded
		page.Tasks = append(page.Tasks, task)
	}
	return page, nil
}

// The field numbers of ListTasksResponse. 0.3 has no page size in it.
const (
	pageTasksField     protowire.Number = 1
	pageNextTokenField protowire.Number = 2
	pageSizeField      protowire.Number = 3
	pageTotalField     protowire.Number = 4
	pageTotalField03   protowire.Number = 3
)

func (c *Call) readProtoPage(message []byte) (page Page, err error) {
	wellFormed := eachField(message, func(number protowire.Number, _ protowire.Type, value []byte) bool {
		switch number {
		case pageTasksField:
			var task ListedTask
			task, err = c.ReadTask(value)
			task.encoded = bytes.Clone(value)
			page.Tasks = append(page.Tasks, task)
		case pageNextTokenField:
			page.NextToken = string(value)
		}
		return err == nil
	})
	if !wellFormed {
		err = errors.New("the answer is not valid protobuf")
	}
	return page, err
}

// EncodePage returns a page of tasks from [Call.ReadPage] or [Call.KeepTask] as a
// result for [Call.WriteResult].
func (c *Call) EncodePage(page Page) ([]byte, error) {
	// Tasks may be large, so the result is allocated once, at its full size.
	const roomForTask, roomForRest = 8, 256
	size := 2*len(page.NextToken) + roomForRest
	for _, task := range page.Tasks {
		size += task.Size() + roomForTask
	}
	message := make([]byte, 0, size)
	if c.Binding == GRPC {
		for _, task := range page.Tasks {
			message = appendBytes(message, pageTasksField, task.encoded)
		}
		message = appendBytes(message, pageNextTokenField, []byte(page.NextToken))
		if c.Version == V03 {
			return appendNumber(message, pageTotalField03, page.Total), nil
		}
		return appendNumber(appendNumber(message, pageSizeField, page.Size), pageTotalField, page.Total), nil
	}
	listed := pageJSON{NextToken: page.NextToken, Size: page.Size, Total: page.Total}
	if c.Version == V03 && c.Binding == JSONRPC {
		listed.SnakeNextToken, listed.SnakeSize, listed.SnakeTotal = page.NextToken, page.Size, page.Total
	}
	envelope, err := json.Marshal(listed, jsonOptions...)
	if err != nil {
		return nil, err
	}
	const start = `{"tasks":[`
	message = append(message, start...)
	for i, task := range page.Tasks {
		if i > 0 {
			message = append(message, ',')
		}
		message = append(message, task.encoded...)
	}
	return append(message, envelope[len(start):]...), nil
}

func appendBytes(message []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), value)
}

func appendNumber(message []byte, number protowire.Number, value int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(message, number, protowire.VarintType), uint64(value)) //nolint:gosec // counts are not negative
}
