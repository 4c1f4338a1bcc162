package harness

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/google/uuid"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// UnusedWebhook is on loopback, where nothing listens.
func UnusedWebhook(t *testing.T) string { return "http://" + testkit.FreeAddress(t) + "/hook" }

func HasHeader(name, value string) func(*http.Request) bool {
	return func(r *http.Request) bool { return slices.Equal(r.Header.Values(name), []string{value}) }
}

var (
	ByBob       = []string{"X-API-Key", BobKey}
	Anonymously = []string{"X-API-Key", ""}
)

// RPCCall is what a scripted agent needs of a JSON-RPC request.
type RPCCall struct {
	ID     json.RawMessage
	Method string
	Params struct {
		ID      string
		Message struct {
			ContextID string
			Parts     []struct{ Text string }
		}
	}
}

func ReadCall(r *http.Request) (call RPCCall) {
	_ = json.NewDecoder(r.Body).Decode(&call) // the gateway has checked it
	return call
}

// SpellingsOf returns some of the texts that Python's uuid.UUID reads as one UUID.
func SpellingsOf(id string) []string {
	lower := uuid.MustParse(id).String()
	upper := strings.ToUpper(lower)
	return []string{
		lower, upper, lower[:18] + upper[18:], strings.ReplaceAll(lower, "-", ""), "{" + upper + "}", "urn:uuid:" + lower,
		"uuid:-" + lower, strings.Replace(lower, "4", "４", 1),
	}
}

func BasicAuth(user, password string) []string {
	return []string{"X-API-Key", "", "Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))}
}

func Bearer(token string) []string {
	return []string{"X-API-Key", "", "Authorization", "Bearer " + token}
}

func RPCBody(method, params string) string {
	return `{"jsonrpc":"2.0","id":7,"method":"` + method + `","params":` + params + `}`
}

// SendParams has a text message, with more fields in the message and beside it.
func SendParams(text, inMessage, beside string) string {
	return `{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":"` + text + `"}]` + inMessage + `}` + beside + `}`
}

var Hello = SendParams("hello", "", "")

const CardPath = "/.well-known/agent-card.json"

const JWKSPath = "/.well-known/jwks.json"

const ContestedUUID = "55555555-aaaa-4bbb-8ccc-dddddddddddd"

// Planted is a card number for tests.
const (
	Planted       = "4111111111111111"
	PlantedNumber = 4111111111111111
	RedactedCard  = "[card_number]"
)

// EveryPlace returns parts, and metadata, that have the planted value wherever those can.
func EveryPlace() ([]*a2a.Part, Fields) {
	data := Fields{"string": "is " + Planted, Planted: true, "number": float64(PlantedNumber), "deep": []any{Fields{"list": []any{Planted}}}}
	file, document := a2a.NewRawPart([]byte("name,card\nLee,"+Planted+"\n")), a2a.NewRawPart([]byte(`{"n":`+Planted+`,"s":"\u0034`+Planted[1:]+`"}`))
	file.MediaType, file.Filename, document.MediaType = "text/csv", Planted+".csv", "application/json"
	text := a2a.NewTextPart("pay with " + Planted + ", please")
	text.Metadata = data
	return []*a2a.Part{
		text, a2a.NewDataPart(data), file, document,
		a2a.NewFileURLPart(a2a.URL("https://files.test/"+Planted+"?card="+url.QueryEscape("4111 1111 1111 1111")), "text/plain"),
		a2a.NewFileURLPart(a2a.URL("data:text/plain;base64,"+base64.StdEncoding.EncodeToString([]byte(Planted))), "text/plain"),
	}, data
}

// leak has an agent say the planted value in every place, and then cut at every position: in the chunks of
// an artifact, and in status messages.
func leak(task *a2asrv.ExecutorContext, yield func(a2a.Event, error) bool) bool {
	parts, metadata := EveryPlace()
	status := func(parts ...*a2a.Part) *a2a.TaskStatusUpdateEvent {
		return a2a.NewStatusUpdateEvent(task, a2a.TaskStateWorking, a2a.NewMessageForTask(a2a.MessageRoleAgent, task, parts...))
	}
	whole, said := a2a.NewArtifactEvent(task, parts...), status(parts...)
	whole.Artifact.Name, whole.Artifact.Description, whole.Artifact.Metadata, whole.Metadata = Planted, Planted, metadata, metadata
	said.Status.Message.Metadata, said.Metadata = metadata, metadata
	events := []a2a.Event{whole, said}
	for cut := 1; cut < len(Planted); cut++ {
		first, second := "<"+Planted[:cut], Planted[cut:]+">"
		chunk := a2a.NewArtifactEvent(task, a2a.NewTextPart(first))
		events = append(events, chunk, a2a.NewArtifactUpdateEvent(task, chunk.Artifact.ID, a2a.NewTextPart(second)), status(a2a.NewTextPart(first)), status(a2a.NewTextPart(second)))
	}
	for _, event := range events {
		if !yield(event, nil) {
			return false
		}
	}
	return true
}

func ByID(task string) string { return `{"id":"` + task + `"}` }

func WithWebhook(text, url string) string {
	return SendParams(text, "", `,"configuration":{"returnImmediately":true,"taskPushNotificationConfig":{"url":"`+url+`","token":"token-of-the-hook"}}`)
}

func Gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return packed.String()
}

const MetadataPath = "/.well-known/oauth-protected-resource"
