package content

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
)

// guardService follows the contracts of LiteLLM's generic guardrail API and of Presidio's analyzer. It finds
// the planted value and the name Zoë Ünal.
type guardService struct {
	*httptest.Server

	mu     sync.Mutex
	calls  []string
	script http.HandlerFunc
}

var knownToService = regexp.MustCompile(`4111( ?1111){3}|Zoë Ünal`)

func newGuardService(t *testing.T) *guardService {
	s := new(guardService)
	s.Server = httptest.NewServer(s)
	t.Cleanup(s.Close)
	return s
}

func (s *guardService) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	s.calls = append(s.calls, string(body))
	script := s.script
	s.mu.Unlock()
	var request struct {
		Text, Texts []string
		Language    string
		InputType   string `json:"input_type"`
		RequestData Fields `json:"request_data"`
		Params      Fields `json:"additional_provider_specific_params"`
	}
	switch err := json.Unmarshal(body, &request); {
	case script != nil:
		script(w, r)
	case err != nil || r.Method != http.MethodPost || r.Header.Get("X-Api-Key") != "service-key":
		http.Error(w, `{"error":"bad request"}`, http.StatusBadRequest)
	case r.URL.Path == "/analyze" && request.Language != "":
		_, _ = io.WriteString(w, analyze(request.Text))
	case r.URL.Path == "/beta/litellm_basic_guardrail_api" && request.RequestData != nil && request.Params != nil && (request.InputType == "request" || request.InputType == "response"):
		_, _ = io.WriteString(w, intervene(request.Texts))
	default:
		http.NotFound(w, r)
	}
}

func analyze(texts []string) string {
	var results [][]Fields
	for _, text := range texts {
		if text == "" {
			return `{"error":"No text provided"}`
		}
		entities := []Fields{}
		for _, at := range knownToService.FindAllStringIndex(text, -1) {
			start, end := utf8.RuneCountInString(text[:at[0]]), utf8.RuneCountInString(text[:at[1]])
			entities = append(entities, Fields{"entity_type": "OVERLAP", "start": start + 1, "end": end, "score": 0.5}, Fields{"entity_type": "CARD_NUMBER", "start": start, "end": end, "score": 1})
		}
		results = append(results, entities)
	}
	return ToJSON(results)
}

func intervene(texts []string) string {
	answer := Fields{"action": "NONE"}
	for i, text := range texts {
		if strings.Contains(text, "forbidden topic") {
			return ToJSON(Fields{"action": "BLOCKED", "blocked_reason": "it says " + text})
		}
		texts[i] = knownToService.ReplaceAllString(text, RedactedCard)
		if texts[i] != text {
			answer = Fields{"action": "GUARDRAIL_INTERVENED", "texts": texts}
		}
	}
	return ToJSON(answer)
}

func (s *guardService) answer(script http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.script = script
}

// during returns the calls that it gets while a function runs.
func (s *guardService) during(do func()) []string {
	s.mu.Lock()
	s.calls = nil
	s.mu.Unlock()
	do()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls
}

func (s *guardService) guard(kind, inService, inGuard string) string {
	return fmt.Sprintf("\nguard vendor {\nservice %s %s {\nheader x-api-key service-key\n%s\n}\n%s\n}\n", kind, s.URL, inService, inGuard)
}

func TestServicesRedact(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"litellm", "presidio"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, s := GoAgent(t), newGuardService(t)
			c := Front(t, a.Address, Partners+s.guard(name, "", "action redact\ndetect email"))
			EachClient(t, c.URL, Kinds("go", p.V1, p.JSONRPC, p.GRPC), func(t *testing.T, sdk Client) {
				request := Message("😀 Zoë Ünal is bo@example.com, and Zoë Ünal pays")
				parts, _ := EveryPlace()
				request.Message.Parts = append(request.Message.Parts, parts...)
				calls := s.during(func() { Result[*a2a.Task](sdk, p.SendMessage, request) })
				isRedacted(t, "the agent's request", a.Last().Body, 10)
				if !strings.Contains(a.Last().Body, "😀 [card_number] is [email], and [card_number] pays") || len(calls) != 2 || strings.Contains(calls[0], "bo@example.com") {
					t.Errorf("the agent got %q after the calls %q", a.Last().Body, calls)
				}

				var events []any
				var err error
				calls = s.during(func() { events, err = sdk.Exchange(sdk, p.SendStreamingMessage, Message("leak"), 0) })
				Must(t, err)
				isRedacted(t, "the stream", ToJSON(events), 2*(len(Planted)-1)+20)
				if len(calls) >= len(events) {
					t.Errorf("%d events took %d calls", len(events), len(calls))
				}
			})
			lacksValue(t, "the log", c.Log.String())
		})
	}
}

func TestServicesRefuse(t *testing.T) {
	t.Parallel()
	a, s := GoAgent(t), newGuardService(t)
	c := Front(t, a.Address, Partners+s.guard("litellm", "", "action redact"))
	a.Untouched(t, func() {
		if got := c.RPC("SendMessage", SendParams("a forbidden topic", "", "")).Expect(t, 200, "-32602", "vendor", "blocked"); strings.Contains(got.Body+c.Log.String(), "forbidden") {
			t.Errorf("the service's reason was passed on: %v", got)
		}
	})
	c.Reload(Site(a.Address, "card http://"+a.Address+Partners+s.guard("presidio", "", "")))
	a.Untouched(t, func() { c.RPC("SendMessage", SendParams(Planted, "", "")).Expect(t, 200, "-32602", "card_number") })
}

func TestAServiceThatFails(t *testing.T) {
	t.Parallel()
	says := func(status int, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, body, status) }
	}
	for name, nonsense := range map[string][]string{
		"litellm": {`{}`, `{"action":"MAYBE"}`, `{"action":"GUARDRAIL_INTERVENED"}`, `{"action":"NONE","texts":["a","b","c"]}`, `{"action":"NONE","texts":[null]}`, `[]`},
		"presidio": {
			`[]`, `[[],[],[]]`, `[null]`, `{"error":"no"}`, `[[{"entity_type":"A","start":0,"end":999}]]`, `[[{"entity_type":"A","start":3,"end":2}]]`,
			`[[{"entity_type":"A","end":2}]]`, `[[{"entity_type":"A","start":-1,"end":2}]]`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			faults := []http.HandlerFunc{
				says(500, Planted), says(401, "no"), says(200, "<html>"+Planted), says(200, ""), says(200, "null"),
				func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
				func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
				func(w http.ResponseWriter, r *http.Request) {
					http.Redirect(w, r, "http://127.0.0.1:1/", http.StatusTemporaryRedirect)
				},
			}
			for _, body := range nonsense {
				faults = append(faults, says(200, body))
			}
			a, s := GoAgent(t), newGuardService(t)
			with := func(inService, inGuard string) string {
				return Site(a.Address, "card http://"+a.Address+Partners+s.guard(name, "timeout 300ms\n"+inService, inGuard))
			}
			c := NewCaddy(t).Start(with("", ""))
			for _, fault := range faults {
				s.answer(fault)
				a.Untouched(t, func() {
					c.RPC("SendMessage", SendParams(Planted, "", "")).Expect(t, 503, "vendor", "the agent has not got it")
				})
			}
			if got := c.Metric(fmt.Sprintf(`caddy_a2a_guard_failures_total{agent=%q,guard="vendor"}`, c.URL)); got != float64(len(faults)) {
				t.Errorf("%v of %d failures were counted", got, len(faults))
			}

			s.answer(says(500, "down"))
			c.Reload(with("", "on responses"))
			for _, method := range []string{"SendMessage", "SendStreamingMessage"} {
				if got := c.RPC(method, SendParams("unchecked", "", "")).Expect(t, 200, "the agent did run this call", "the task is"); strings.Contains(got.Body, "unchecked") {
					t.Errorf("%s gave %v", method, got)
				}
			}
			c.Reload(with("on_failure pass", "detect email\naction redact"))
			c.RPC("SendMessage", SendParams("unchecked bo@example.com", "", "")).Expect(t, 200, "unchecked [email]")
			lacksValue(t, "the log", c.Log.String())
		})
	}
}
