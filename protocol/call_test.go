package protocol_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	legacypb "github.com/a2aproject/a2a-go/a2apb"
	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	. "github.com/caddya2a/caddy-a2a/protocol"
)

var router = func() *Router {
	var endpoints []Endpoint
	for _, e := range []Endpoint{{Version: V1}, {Version: V1, Tenant: "acme"}, {Version: V03}} {
		for binding, path := range map[Binding]string{JSONRPC: "/rpc", REST: "/", GRPC: ""} {
			e.Binding, e.Path = binding, path
			endpoints = append(endpoints, e)
		}
	}
	rt, _ := NewRouter(endpoints, []string{"tasks/history", "custom/ping", "/stats"})
	return rt
}()

// request is a 1.0 request, unless the headers say otherwise.
func request(method, target, body string, headers ...string) *http.Request {
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	r.Header.Set("A2A-Version", "1.0")
	r.Header.Set("Content-Type", "application/json")
	if strings.Contains(target, "A2AService") {
		r.Header.Set("Content-Type", "application/grpc")
	}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	return r
}

func classify(r *http.Request, body string) (*Call, *Error) {
	call, err := router.Match(r)
	if err == nil {
		_, err = call.Read(r, []byte(body))
	}
	return call, err
}

func rpc(method, params string) string {
	return `{"jsonrpc":"2.0","id":1,"method":"` + method + `","params":` + params + `}`
}

func frame(messages ...proto.Message) string {
	var joined []byte
	for _, m := range messages {
		joined, _ = proto.MarshalOptions{}.MarshalAppend(joined, m)
	}
	return string(wire.Frame(joined))
}

const (
	grpc1  = "/lf.a2a.v1.A2AService/"
	grpc03 = "/a2a.v1.A2AService/"
)

func summary(c *Call) string {
	var hooks []string
	for _, w := range c.Webhooks {
		hooks = append(hooks, w.Field+"="+w.URL)
	}
	return strings.Join(strings.Fields(fmt.Sprintln(c.Operation, c.Endpoint.Tenant, c.TaskID, c.ContextID,
		strings.Join(c.OtherTaskIDs, " "), strings.Join(hooks, " "), strings.Join(c.MediaTypes, " "))), " ")
}

type example struct{ method, target, body, version, want string }

var accepted = []example{
	{"POST", "/rpc", rpc("GetTask", `{"id":"T"}`), "1.0", "GetTask T"},
	{"POST", "/rpc/", `{"params":{"id":"T","tenant":"acme"},"method":"CancelTask","id":"x","jsonrpc":"2.0"}`, "1.0.1", "CancelTask acme T"},
	{"POST", "/rpc", `{"jsonrpc":"2.0","\u006dethod":"Get\u0054ask","params":{"\u0069d":"\u0054"}}`, "1.0", "GetTask T"},
	{"POST", "/rpc", `{"jsonrpc":"2.0","id":1,"method":"ListTasks"}`, "1.0", "ListTasks"},
	{"POST", "/rpc", rpc("ListTasks", `{"tenant":"acme"}`), "1.0", "ListTasks acme"},
	{"POST", "/rpc", rpc("GetTaskPushNotificationConfig", `{"task_id":"T","taskId":"T","id":"C"}`), "1.0", "GetTaskPushNotificationConfig T"},
	{"POST", "/rpc", rpc("tasks/pushNotificationConfig/get", `{"id":"T","pushNotificationConfigId":"C"}`), "", "GetTaskPushNotificationConfig T"},
	{"POST", "/rpc", rpc("tasks/pushNotificationConfig/set", `{"taskId":"T","pushNotificationConfig":{"url":"U"}}`), "0.3", "CreateTaskPushNotificationConfig T pushNotificationConfig.url=U"},
	{"POST", "/rpc", rpc("SendMessage", `{"message":{"task_id":"T","context_id":"X","reference_task_ids":["R"],"parts":[{"text":"a"},{"data":1},{"raw":""},{"url":"u","media_type":"image/png"}]},"configuration":{"task_push_notification_config":{"url":"U","taskId":"P"}}}`), "1.0",
		"SendMessage T X R P configuration.taskPushNotificationConfig.url=U text/plain application/json application/octet-stream image/png"},
	{"POST", "/rpc", rpc("message/stream", `{"message":{"parts":[{"kind":"file","file":{"uri":"u","mimeType":"a/b"}}]},"configuration":{"pushNotificationConfig":{}}}`), "", "SendStreamingMessage configuration.pushNotificationConfig.url= a/b"},
	{"POST", "/rpc", rpc("SendMessage", `{"message":{"taskId":null,"parts":[{"text":"half \ud83d"},{"data":{"Method":1,"id":1,"id":2}}],"metadata":{"TaskId":"x"}},"configuration":{"taskPushNotificationConfig":null}}`), "1.0", "SendMessage text/plain application/json"},
	{"POST", "/rpc", rpc("tasks/history", `{"id":"T"}`), "1.0", "Extension T"},
	{"POST", "/rpc", rpc("custom/ping", `[1]`), "", "Extension"},
	{"GET", "/stats", "", "1.0", "Extension"},
	{"GET", "/tasks/a%20b%3Ac", "", "1.0", "GetTask a b:c"},
	{"GET", "/tasks/urn:task:1:subscribe", "", "1.0", "SubscribeToTask urn:task:1"},
	{"POST", "/acme/tasks/T:subscribe", "", "1.0", "SubscribeToTask acme T"},
	{"GET", "/tasks?tenant=acme&context_id=X&pageSize=3", "", "1.0", "ListTasks acme X"},
	{"POST", "/tasks/T:cancel", `{"id":"T","tenant":"acme"}`, "1.0", "CancelTask acme T"},
	{"DELETE", "/tasks/T/pushNotificationConfigs/C", "", "1.0", "DeleteTaskPushNotificationConfig T"},
	{"GET", "/extendedAgentCard?A2A-Version=1.0", "", "absent", "GetExtendedAgentCard"},
	{"GET", "/v1/card", "", "", "GetExtendedAgentCard"},
	{"POST", "/v1/message:send", `{"request":{"taskId":"T","content":[{"text":"a"}]},"configuration":{"pushNotification":{"url":"U"}}}`, "", "SendMessage T configuration.pushNotification.url=U text/plain"},
	{"POST", "/v1/tasks/T/pushNotificationConfigs", `{"parent":"tasks/T","config":{"name":"tasks/T/pushNotificationConfigs/C","pushNotificationConfig":{"url":"U"}}}`, "", "CreateTaskPushNotificationConfig T config.pushNotificationConfig.url=U"},
	{"POST", grpc1 + "SendMessage", frame(&a2apb.SendMessageRequest{
		Tenant: "acme", Configuration: &a2apb.SendMessageConfiguration{TaskPushNotificationConfig: &a2apb.TaskPushNotificationConfig{Url: "U"}},
		Message: &a2apb.Message{MessageId: "m", Role: a2apb.Role_ROLE_USER, TaskId: "T", ContextId: "X", ReferenceTaskIds: []string{"R", "S"}, Parts: []*a2apb.Part{{Content: &a2apb.Part_Raw{}, MediaType: "a/b"}}},
	}), "1.0", "SendMessage acme T X R S configuration.taskPushNotificationConfig.url=U a/b"},
	{"POST", grpc1 + "ListTaskPushNotificationConfigs", frame(&a2apb.ListTaskPushNotificationConfigsRequest{TaskId: "T", Tenant: "acme"}), "1.0", "ListTaskPushNotificationConfigs acme T"},
	{"POST", grpc03 + "TaskSubscription", frame(&legacypb.TaskSubscriptionRequest{Name: "tasks/T"}), "", "SubscribeToTask T"},
	{"POST", grpc03 + "SendMessage", frame(&legacypb.SendMessageRequest{
		Request:       &legacypb.Message{ReferenceTaskIds: []string{"R"}, Parts: []*legacypb.Part{{Part: &legacypb.Part_File{File: &legacypb.FilePart{File: &legacypb.FilePart_FileWithUri{FileWithUri: "u"}, MimeType: "a/b"}}}}},
		Configuration: &legacypb.SendMessageConfiguration{PushNotification: &legacypb.PushNotificationConfig{Url: "U"}},
	}), "", "SendMessage R configuration.pushNotification.url=U a/b"},
}

func (e example) request() *http.Request {
	r := request(e.method, e.target, e.body, "A2A-Version", e.version)
	if e.version == "absent" {
		r.Header.Del("A2A-Version")
	}
	return r
}

func TestAccepted(t *testing.T) {
	for _, e := range accepted {
		if call, err := classify(e.request(), e.body); err != nil || summary(call) != e.want {
			t.Errorf("%s %s %q:\ngot  %q, %v\nwant %q", e.method, e.target, e.body, summary(call), err, e.want)
		}
	}
}

func deepStruct(levels int) *structpb.Struct {
	s := new(structpb.Struct)
	for range levels {
		s = &structpb.Struct{Fields: map[string]*structpb.Value{"a": structpb.NewStructValue(s)}}
	}
	return s
}

func sendWith(inMessage, beside string) string {
	return rpc("SendMessage", `{"message":{"parts":[]`+inMessage+`}`+beside+`}`)
}

var refused = []example{
	{"POST", "/rpc", ``, "1.0", "PARSE_ERROR"},
	{"POST", "/rpc", `{"jsonrpc":"2.0",`, "1.0", "PARSE_ERROR"},
	{"POST", "/rpc", rpc("ListTasks", "{}") + rpc("CancelTask", "{}"), "1.0", "PARSE_ERROR"},
	{"POST", "/rpc", "\ufeff" + rpc("ListTasks", "{}"), "1.0", "PARSE_ERROR"},
	{"POST", "/rpc", rpc("GetTask", "{\"id\":\"\xff\"}"), "1.0", "PARSE_ERROR"},
	{"POST", "/rpc", "[" + rpc("ListTasks", "{}") + "]", "1.0", "INVALID_REQUEST"},
	{"POST", "/rpc", `{"jsonrpc":"1.0","method":"ListTasks"}`, "1.0", "INVALID_REQUEST"},
	{"POST", "/rpc", `{"jsonrpc":"2.0","method":"ListTasks","id":{}}`, "1.0", "INVALID_REQUEST"},
	{"POST", "/rpc", `{"jsonrpc":"2.0","method":"ListTasks","method":"ListTasks"}`, "1.0", "INVALID_REQUEST"},
	{"POST", "/rpc", `{"jsonrpc":"2.0","method":"GetTask","params":{"id":"T"},"paramſ":{"id":"U"}}`, "1.0", "INVALID_REQUEST"},
	{"POST", "/rpc", rpc("gettask", "{}"), "1.0", "METHOD_NOT_FOUND"},
	{"POST", "/rpc", rpc("GetTask", `["T"]`), "1.0", "INVALID_PARAMS"},
	{"POST", "/rpc", rpc("GetTask", `{}`), "1.0", "INVALID_PARAMS"},
	{"POST", "/rpc", rpc("GetTask", `{"id":["T"]}`), "1.0", "INVALID_PARAMS"},
	{"POST", "/rpc", rpc("GetTask", `{"id":"\ud800"}`), "1.0", "INVALID_PARAMS"},
	{"POST", "/rpc", rpc("GetTask", `{"id":"`+strings.Repeat("x", 1025)+`"}`), "1.0", "INVALID_PARAMS"},
	{"POST", "/rpc", rpc("GetTask", `{"id":"T","tenant":"other"}`), "1.0", "INVALID_PARAMS"},
	{"POST", "/rpc?tenant=acme", rpc("GetTask", `{"id":"T"}`), "1.0", "INVALID_PARAMS"},
	{"POST", "/rpc", rpc("SendMessage", `{}`), "1.0", "INVALID_PARAMS"},
	{"POST", "/rpc", sendWith(`,"tas`+"\u212a"+`Id":"T"`, ""), "1.0", "INVALID_PARAMS"},
	{"POST", "/rpc", sendWith(`,"taskId":"T","task_id":"U"`, ""), "1.0", "INVALID_PARAMS"},
	{"POST", "/rpc", sendWith(`,"taskId":null,"task_id":"U"`, ""), "1.0", "INVALID_PARAMS"},
	{"POST", "/rpc", sendWith(`,"referenceTaskIds":"T"`, ""), "1.0", "INVALID_PARAMS"},
	{"POST", "/rpc", sendWith(`,"referenceTaskIds":["T"`+strings.Repeat(`,"T"`, 1000)+`]`, ""), "1.0", "INVALID_PARAMS"},
	{"POST", "/rpc", sendWith("", `,"configuration":{"taskPushNotificationConfig":{"url":"U"}},"configuration":{}`), "1.0", "INVALID_PARAMS"},
	{"POST", "/rpc", sendWith("", `,"configuration":{"taskPushNotificationConfig":{"url":"U","tenant":"acme"}}`), "1.0", "INVALID_PARAMS"},
	{"POST", "/rpc", sendWith("", `,"metadata":`+strings.Repeat("[", 127)+strings.Repeat("]", 127)), "1.0", "INVALID_REQUEST"},
	{"POST", "/rpc", `{"` + strings.Repeat("~", 64<<10) + `": x}`, "1.0", "INVALID_REQUEST"},
	{"POST", "/rpc", sendWith("", `,"metadata":{"`+strings.Repeat("/", 64<<10)+`":1}`), "1.0", "INVALID_REQUEST"},
	{"POST", "/rpc", rpc("GetTask", `{"id":"T"}`), "", "VERSION_NOT_SUPPORTED"},
	{"POST", "/rpc", rpc("tasks/get", `{"id":"T"}`), "1.0", "VERSION_NOT_SUPPORTED"},
	{"POST", "/rpc", rpc("Future", `{}`), "1.01", "VERSION_NOT_SUPPORTED"},
	{"POST", "/rpc?A2A-Version=0.3", rpc("GetTask", `{"id":"T"}`), "1.0", "INVALID_REQUEST"},
	{"GET", "/rpc", "", "1.0", "INVALID_REQUEST"},
	{"GET", "/tasks/T;x%3Asubscribe", "", "1.0", "INVALID_REQUEST"},
	{"GET", "/tasks/T:subscribe%0A", "", "1.0", "INVALID_REQUEST"},
	{"GET", "/tasks/tasks/pushNotificationConfigs", "", "1.0", "INVALID_REQUEST"},
	{"GET", "/tasks/%2E%2E", "", "1.0", "INVALID_REQUEST"},
	{"GET", "/tasks/T?id=U", "", "1.0", "INVALID_PARAMS"},
	{"GET", "/tasks?tenant[]=acme", "", "1.0", "INVALID_PARAMS"},
	{"GET", "/tasks?tenant=acme&tenant=other", "", "1.0", "INVALID_PARAMS"},
	{"GET", "/tasks?a=1;tenant=acme", "", "1.0", "INVALID_REQUEST"},
	{"GET", "/tasks", "{}", "1.0", "INVALID_REQUEST"},
	{"POST", "/tasks/T:cancel", `{"id":"U"}`, "1.0", "INVALID_PARAMS"},
	{"POST", "/tasks/T:cancel", `{"jsonrpc":"2.0","method":"SendMessage"}`, "1.0", "INVALID_REQUEST"},
	{"POST", "/v1/tasks/T/pushNotificationConfigs", `{"config":{"name":"tasks/U/pushNotificationConfigs/C"}}`, "", "INVALID_PARAMS"},
	{"GET", "/admin", "", "1.0", "METHOD_NOT_FOUND"},
	{"POST", grpc1 + "Other", frame(), "1.0", "METHOD_NOT_FOUND"},
	{"POST", grpc1 + "GetTask", frame(&a2apb.GetTaskRequest{Id: "T"}), "", "VERSION_NOT_SUPPORTED"},
	{"POST", grpc1 + "GetTask", frame(&a2apb.GetTaskRequest{Id: "T"}, &a2apb.GetTaskRequest{Id: "U"}), "1.0", "INVALID_PARAMS"},
	{"POST", grpc1 + "GetTask", frame(&a2apb.GetTaskRequest{Id: "T"}) + frame(), "1.0", "INVALID_REQUEST"},
	{"POST", grpc1 + "GetTask", "\x01" + frame(&a2apb.GetTaskRequest{Id: "T"})[1:], "1.0", "INVALID_REQUEST"},
	{"POST", grpc1 + "GetTask", "\x00\xff\xff\xff\xff", "1.0", "INVALID_REQUEST"},
	{"POST", grpc1 + "GetTask", string(wire.Frame([]byte{0x12, 9})), "1.0", "PARSE_ERROR"},
	{"POST", grpc1 + "SendMessage", frame(&a2apb.SendMessageRequest{Message: &a2apb.Message{Metadata: deepStruct(130)}}), "1.0", "INVALID_REQUEST"},
	{"POST", grpc03 + "GetTask", frame(&legacypb.GetTaskRequest{Name: "x/tasks/U"}), "", "INVALID_PARAMS"},
}

func TestRefused(t *testing.T) {
	for _, e := range refused {
		if _, err := classify(e.request(), e.body); err == nil || string(err.Reason) != e.want {
			t.Errorf("%s %s %.200q: got %#v, want %s", e.method, e.target, e.body, err, e.want)
		}
	}
}

func TestKeysSideBySideDoNotAddUp(t *testing.T) {
	body := sendWith("", `,"metadata":{`+strings.Repeat(`"`+strings.Repeat("k", 60<<10)+`":[{"a":1}],`, 4)+`"a":1}`)
	if _, err := classify(request("POST", "/rpc", body), body); err != nil {
		t.Error(err)
	}
}

func TestLongTextIsStillChecked(t *testing.T) {
	long := strings.Repeat("x", 5000)
	for text, valid := range map[string]bool{
		long: true, long + `\"` + long + `\\`: true, long + `\u00e9é` + long: true, strings.Repeat(`\n`, 5000): true,
		long + "\n" + long: false, long + `\x` + long: false, long + `\u12` + long: false, long + `\`: false, long + `"` + long: false,
	} {
		body := sendWith("", `,"metadata":{"a":"`+text+`"},"configuration":{"pushNotification":{"url":"`+long+`"}}`)
		call, err := classify(request("POST", "/rpc", body), body)
		if (err == nil) != valid || valid && call.Webhooks[0].URL != long {
			t.Errorf("%.20q…%q: got %v", text, strings.ReplaceAll(text, long, ""), err)
		}
	}
}

func TestForwardLeavesOneForm(t *testing.T) {
	r := request("POST", "/tasks/a;b:cancel?tenant=acme&A2A-Version=1.0.1", "{}", "Content-Type", "application/a2a+json; charset=UTF-8",
		"Connection", "A2A-Version, Upgrade", "Upgrade", "websocket", "X-HTTP-Method-Override", "GET", "X-A2A-Extensions", "a, b")
	r.Header.Del("A2A-Version")
	call, err := classify(r, "{}")
	if err != nil {
		t.Fatal(err)
	}
	call.Forward(r)
	want := http.Header{"A2a-Version": {"1.0"}, "Content-Type": {"application/a2a+json"}, "A2a-Extensions": {"a", "b"}}
	if r.URL.EscapedPath() != "/acme/tasks/a%3Bb:cancel" || !reflect.DeepEqual(r.Header, want) {
		t.Errorf("forwarded %s with %v", r.URL, r.Header)
	}
}

func TestErrorEchoesTheRequestID(t *testing.T) {
	for _, id := range []string{`"a\"b"`, `12345678901234567890`, `null`} {
		body := `{"jsonrpc":"2.0","method":"GetTask","params":{"ID":"T"},"id":` + id + `}`
		call, err := classify(request("POST", "/rpc", body), body)
		w := httptest.NewRecorder()
		call.WriteError(w, err)
		var got struct{ ID json.RawMessage }
		if json.Unmarshal(w.Body.Bytes(), &got) != nil || string(got.ID) != id || w.Code != http.StatusOK {
			t.Errorf("id %s: got %d %s", id, w.Code, w.Body)
		}
	}
}

func ExampleRouter() {
	router, _ := NewRouter([]Endpoint{{Binding: REST, Version: V1, Path: "/"}}, nil)
	r := httptest.NewRequest(http.MethodPost, "/tasks/42:cancel?A2A-Version=1.0", nil)
	call, _ := router.Match(r)
	if _, err := call.Read(r, nil); err == nil {
		fmt.Println(call.Operation, call.TaskID)
	}
	// Output: CancelTask 42
}

func BenchmarkRead(b *testing.B) {
	for name, text := range map[string]string{
		"1KiB": strings.Repeat("x", 900), "1MiB": strings.Repeat("x", 1<<20), "1MiB of prose": strings.Repeat("Lines of “prose”, as a model might write them, each with its break.\\n", 14500),
	} {
		body := []byte(rpc("SendMessage", `{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":"`+text+`"}]}}`))
		r := request("POST", "/rpc", "")
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				call, _ := router.Match(r)
				if _, err := call.Read(r, body); err != nil {
					b.Fatal("refused")
				}
			}
		})
	}
}
