package bridge

import (
	"bytes"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// a2a-go reads one spelling of each name and value. Others that are just as
// valid it refuses, or drops without a word. So what either side sends is given
// that spelling first.

var lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// normaliseRequest rewrites a client's query, and returns its body.
func normaliseRequest(r *http.Request, call *protocol.Call, body []byte) ([]byte, error) {
	switch call.Binding {
	case protocol.REST:
		query := url.Values{}
		for name, values := range r.URL.Query() {
			query[camelCase(name)] = values
		}
		if r.URL.RawQuery = query.Encode(); len(body) > 0 {
			return normalise(body, call.Version)
		}
	case protocol.JSONRPC:
		var envelope map[string]jsontext.Value
		err := json.Unmarshal(body, &envelope, lenient)
		if err != nil {
			return nil, err
		}
		if envelope["params"].Kind() != '{' {
			envelope["params"] = jsontext.Value("{}")
		}
		if envelope["params"], err = normalise(envelope["params"], call.Version); err != nil {
			return nil, err
		}
		return json.Marshal(envelope, lenient)
	case protocol.GRPC:
	}
	return body, nil
}

// normalise returns A2A's JSON on one line. Users' own data stays as it is.
func normalise(document []byte, version protocol.Version) ([]byte, error) {
	var out bytes.Buffer
	n := normaliser{version, jsontext.NewDecoder(bytes.NewBuffer(document), lenient), jsontext.NewEncoder(&out, lenient)}
	err := n.value("")
	return bytes.TrimSpace(out.Bytes()), err
}

type normaliser struct {
	version protocol.Version
	dec     *jsontext.Decoder
	enc     *jsontext.Encoder
}

// value copies the value of the named field.
func (n normaliser) value(name string) error {
	kind := n.dec.PeekKind()
	if kind != '{' && kind != '[' || name == "metadata" || name == "data" {
		value, err := n.dec.ReadValue()
		if err != nil {
			return err
		}
		if value, err = n.scalar(name, value); err != nil {
			return fmt.Errorf("%s has a value of the wrong form", name)
		}
		return n.enc.WriteValue(value)
	}

	err := n.token()
	for err == nil && n.dec.PeekKind() != '}' && n.dec.PeekKind() != ']' {
		if kind == '{' {
			name, err = n.name()
		}
		if err == nil {
			err = n.value(name)
		}
	}
	if err != nil {
		return err
	}
	return n.token()
}

func (n normaliser) token() error {
	token, err := n.dec.ReadToken()
	if err != nil {
		return err
	}
	return n.enc.WriteToken(token)
}

func (n normaliser) name() (string, error) {
	token, err := n.dec.ReadToken()
	if err != nil {
		return "", err
	}
	name := camelCase(token.String())
	return name, n.enc.WriteToken(jsontext.String(name))
}

var snakeJoint = regexp.MustCompile(`\B_[a-z]`)

func camelCase(name string) string {
	if !strings.Contains(name, "_") {
		return name
	}
	return snakeJoint.ReplaceAllStringFunc(name, func(joint string) string { return strings.ToUpper(joint[1:]) })
}

func field(message proto.Message, name string) protoreflect.FieldDescriptor {
	return message.ProtoReflect().Descriptor().Fields().ByJSONName(name)
}

var (
	rawField = field(new(a2apb.Part), "raw")
	// respelled holds the fields for which ProtoJSON has other spellings: an
	// enum's number, a quoted integer, base64 that is URL-safe or unpadded.
	respelled = map[string]protoreflect.FieldDescriptor{
		"raw":           rawField,
		"role":          field(new(a2apb.Message), "role"),
		"status":        field(new(a2apb.ListTasksRequest), "status"),
		"pageSize":      field(new(a2apb.ListTasksRequest), "pageSize"),
		"historyLength": field(new(a2apb.ListTasksRequest), "historyLength"),
	}
	// zoneless is what Python's datetime.now().isoformat() writes.
	zoneless = regexp.MustCompile(`^"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?"$`)
)

func (n normaliser) scalar(name string, value jsontext.Value) (jsontext.Value, error) {
	switch {
	case name == "timestamp" && zoneless.Match(value):
		return fmt.Appendf(nil, `%sZ"`, value[:len(value)-1]), nil
	case n.version == protocol.V1 && respelled[name] != nil:
		return respell(value, respelled[name])
	case n.version == protocol.V03 && name == "bytes" && string(value) == `""`:
		// The SDK refuses an empty file, but skips line breaks in base64.
		return jsontext.Value(`"\n"`), nil
	case n.version == protocol.V03 && name == "bytes":
		return respell(jsontext.Value(strings.NewReplacer(`\n`, "", `\r`, "").Replace(string(value))), rawField)
	}
	return value, nil
}

// respell reads a value as ProtoJSON does, and writes it in the usual way.
func respell(value jsontext.Value, fd protoreflect.FieldDescriptor) (jsontext.Value, error) {
	holder := dynamicpb.NewMessage(fd.ContainingMessage())
	if err := protojson.Unmarshal([]byte(`{"`+fd.JSONName()+`":`+string(value)+`}`), holder); err != nil || !holder.Has(fd) {
		return jsontext.Value("null"), err
	}
	if fd.Enum() != nil {
		if known := fd.Enum().Values().ByNumber(holder.Get(fd).Enum()); known != nil {
			return json.Marshal(known.Name())
		}
	}
	return json.Marshal(holder.Get(fd).Interface())
}
