package view_test

import (
	"encoding/hex"
	"testing"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func fingerprint(t *testing.T, form view.Form, params string) string {
	budget := buffer.NewBudget(64<<20, 1<<20)
	memory, message := budget.Account(""), view.Request(form, view.SendParams, []byte(params))
	before := message.Err()
	sum, err := message.Fingerprint(&memory)
	if err != nil || message.Err() != before || budget.Used() != 0 { //nolint:errorlint // it has to be the very same
		t.Fatalf("%v, and the message has the fault %v", err, message.Err())
	}
	return hex.EncodeToString(sum)
}

const fullSend = `{"message":{"messageId":"m","contextId":"c","role":"ROLE_USER","extensions":["e"],"metadata":{"a":1,"b":[2.5,"é"]},
	"parts":[{"text":"a/b"},{"raw":"/+8=","mediaType":"image/png","filename":"f"},{"url":"u"},{"data":[1]},{"data":{"x":null,"y":true}}]},"metadata":{"k":"v"}}`

func inProtobuf(t *testing.T, params string) (encoded string, valid bool) {
	request := new(a2apb.SendMessageRequest)
	if protojson.Unmarshal([]byte(params), request) != nil {
		return "", false
	}
	bytes, err := proto.Marshal(request)
	testkit.Must(t, err)
	return string(bytes), true
}

func TestOneMessageHasOneFingerprint(t *testing.T) {
	const stored = "40a3b7351862cec519f46caa393619e9046351b74c0b9c35372ef20e6f7a1a6e" // in the keys of sends, so every later release has to get it too
	protobuf, _ := inProtobuf(t, fullSend)
	for params, form := range map[string]view.Form{
		fullSend: view.JSON,
		protobuf: view.Protobuf,
		`{"metadata":{"k":"\u0076"},"configuration":{"returnImmediately":true},"message":{"task_id":"","role":1,"message_id":"m","contextId":"c","referenceTaskIds":[],
			"extensions":["e"],"metadata":{"b":[25e-1,"\u00e9"],"a":1.0},"parts":[{"text":"a\/b","mediaType":"text/plain","metadata":{}},
			{"filename":"f","mediaType":"image/png","raw":"_-8"},{"url":"u"},{"data":[ 1 ]},{"data":{"y":true,"x":null}}]}}`: view.JSON,
		`{"jsonrpc":"2.0","id":9,"method":"message/send","params":{"metadata":{"k":"v"},"message":{"kind":"message","messageId":"m","contextId":"c","role":"user",
			"extensions":["e"],"metadata":{"a":1,"b":[2.5,"é"]},"parts":[{"kind":"text","text":"a/b"},{"kind":"file","file":{"bytes":"/+8=","mimeType":"image/png","name":"f"}},
			{"kind":"file","file":{"uri":"u"}},{"kind":"data","data":{"value":[1]},"metadata":{"data_part_compat":true}},{"kind":"data","data":{"x":null,"y":true}}]}}}`: view.JSONRPC03,
	} {
		if got := fingerprint(t, form, params); got != stored {
			t.Errorf("%q has %s", params, got)
		}
	}
}

func TestOtherContentHasAnotherFingerprint(t *testing.T) {
	seen := map[string]string{}
	for _, members := range []string{
		`"parts":[]`, `"parts":[{"text":""}]`, `"parts":[{"text":"ab"}]`, `"parts":[{"text":"a"},{"text":"b"}]`, `"parts":[{"text":"b"},{"text":"a"}]`,
		`"parts":[{"url":"ab"}]`, `"parts":[{"raw":"YWI="}]`, `"parts":[{"data":"ab"}]`, `"parts":[{"data":null}]`,
		`"parts":[{"text":"ab","filename":"f"}]`, `"parts":[{"text":"ab","mediaType":"text/html"}]`, `"parts":[{"text":"ab","metadata":{"a":1}}]`,
		`"parts":[{"text":"ab"}],"metadata":{"a":1}`, `"parts":[{"text":"ab","later":1}]`, `"parts":[{"text":"ab"}],"later":1`, `"parts":[{"text":"ab"}],"later":2`,
		`"parts":[{"data":12345678901234567891}]`, `"parts":[{"data":12345678901234567892}]`, `"parts":[{"data":{"a":1,"a":2}}]`, `"parts":[{"data":{"a":2,"a":1}}]`,
		`"parts":[{"hologram":1}]`, `"parts":[{"hologram":2}]`, `"taskId":"x"`, `"contextId":"x"`, `"extensions":["x"]`, `"referenceTaskIds":["x"]`, `"role":"ROLE_AGENT"`,
	} {
		sum := fingerprint(t, view.JSON, `{"message":{"messageId":"m",`+members+`}}`)
		if other, taken := seen[sum]; taken {
			t.Errorf("%s counts as %s", members, other)
		}
		seen[sum] = members
	}
}

// FuzzFingerprint checks that a fingerprint leaves its message as it is, and is the same each time.
func FuzzFingerprint(f *testing.F) {
	f.Add(fullSend)
	f.Fuzz(func(t *testing.T, params string) {
		for _, form := range []view.Form{view.JSON, view.JSON03, view.JSONRPC03, view.Protobuf, view.Protobuf03} {
			if first, again := fingerprint(t, form, params), fingerprint(t, form, params); first != again {
				t.Fatalf("%s, and then %s", first, again)
			}
		}
	})
}
