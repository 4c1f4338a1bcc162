package mcp

import (
	"encoding/base64"
	"fmt"
	"mime"
	"net/url"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file writes a tool's arguments as an A2A request.

const (
	maxFiles = 64
	// framingRoom is about what a request adds to the arguments.
	framingRoom = 512
)

// request is an A2A request that is being written. After a failure it takes nothing more.
type request struct {
	body   buffer.Buffer
	memory *buffer.Account
	err    error
}

// newRequest begins a request, up to and including its first parameter.
func (c *toolCall) newRequest(op protocol.Operation) *request {
	r := &request{body: c.Memory.Buffer(buffer.Request, c.MaxMessage), memory: c.Memory}
	r.err = r.body.Grow(len(c.arguments) + framingRoom)
	r.write(`{"jsonrpc":"2.0","id":1,"method":"`+string(op)+`","params":{"tenant":`, quoted(c.config.Tenant))
	return r
}

// write adds JSON syntax, and a value after it.
func (r *request) write(syntax string, v value) {
	if r.err == nil {
		_, r.err = r.body.WriteString(syntax)
	}
	if r.err == nil {
		_, r.err = r.body.Write(v)
	}
}

// member adds one that is not its object's first, unless the value is nil.
func (r *request) member(name string, v value) {
	if v != nil {
		r.write(`,"`+name+`":`, v)
	}
}

func (r *request) end() *protocol.Error {
	r.write("}}", nil)
	return upstream.RequestMemoryError(r.err)
}

// lastMessageOnly keeps the history short. Its last message is the answer of an agent that
// gives it nowhere else.
const lastMessageOnly = `"historyLength":1`

func (r *request) message(a arguments, returnImmediately bool) {
	r.write(`,"configuration":{`+lastMessageOnly+`,"returnImmediately":`+strconv.FormatBool(returnImmediately)+`}`, nil)
	r.write(`,"message":{"role":"ROLE_USER","messageId":`, quoted(uuid.NewString()))
	r.member("contextId", a.shortText("context_id"))
	r.member("taskId", a.shortText("task_id"))

	const firstPart = `,"parts":[{`
	nextPart := firstPart
	begin := func(holds string, content value) {
		r.write(nextPart+`"`+holds+`":`, content)
		nextPart = "},{"
	}
	if text := a.text("message"); text != nil {
		begin("text", text)
	}
	// A model that has to write every argument gives an empty object for none.
	if data := a.values["data"]; data.given() && data.kind() != '{' {
		a.fail("data", "must be a JSON object")
	} else if data.given() && string(data) != "{}" {
		begin("data", data)
	}
	files, count := a.values["files"], 0
	if files.given() && files.kind() != '[' {
		a.fail("files", "must be an array")
	}
	for file := range files.elements {
		if count == maxFiles {
			a.fail("files", fmt.Sprintf("may hold %d at most", maxFiles))
			break
		}
		r.file(a.nested(fmt.Sprintf("files[%d]", count), file, []string{"name", "media_type", "text", "base64", "url"}), begin)
		count++
	}
	if a.values["message"].kind() != '"' || nextPart == firstPart {
		a.fail("message", "is required, and may be empty only beside data or files")
	}
	r.write("}]}", nil)
}

// file writes the members of a file's part. begin writes the first.
func (r *request) file(file arguments, begin func(holds string, content value)) {
	text, encoded, location, mediaType := file.text("text"), file.text("base64"), file.shortText("url"), file.shortText("media_type")
	if kind, _, err := mime.ParseMediaType(mediaType.text()); mediaType != nil && (err != nil || !strings.Contains(kind, "/")) {
		file.fail("media_type", "must be a media type, such as image/png")
	}
	decoded := r.memory.Reservation(buffer.Request)
	defer decoded.Release()
	if r.err == nil {
		r.err = decoded.Resize(len(text) + len(encoded))
	}

	switch {
	case r.err != nil:
	case text != nil && encoded == nil && location == nil:
		begin("raw", value(`"`))
		r.writeBase64(text.appendText(make([]byte, 0, len(text))))
		r.write(`"`, nil)
		if mediaType == nil {
			mediaType = quoted("text/plain")
		}
	case text == nil && encoded != nil && location == nil:
		if _, isBase64 := wire.StandardBase64(encoded.appendText(make([]byte, 0, len(encoded)))); !isBase64 {
			file.fail("base64", "must be base64, without a prefix such as data:")
		}
		begin("raw", encoded)
	case text == nil && encoded == nil && location != nil:
		if u, err := url.Parse(location.text()); err != nil || !u.IsAbs() {
			file.fail("url", "must be an absolute URL")
		}
		begin("url", location)
	default:
		file.fail("text", "or base64 or url must be given, and only one of them")
	}
	r.member("filename", file.shortText("name"))
	r.member("mediaType", mediaType)
}

func (r *request) writeBase64(content []byte) {
	if r.err == nil {
		r.err = r.body.Append(base64.StdEncoding.EncodedLen(len(content)), func(room []byte) ([]byte, error) {
			return base64.StdEncoding.AppendEncode(room, content), nil
		})
	}
}
