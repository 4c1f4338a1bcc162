package tests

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
		RequestData fields `json:"request_data"`
		Params      fields `json:"additional_provider_specific_params"`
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
	var results [][]fields
	for _, text := range texts {
		if text == "" {
			return `{"error":"No text provided"}`
		}
		entities := []fields{}
		for _, at := range knownToService.FindAllStringIndex(text, -1) {
			start, end := utf8.RuneCountInString(text[:at[0]]), utf8.RuneCountInString(text[:at[1]])
			entities = append(entities, fields{"entity_type": "OVERLAP", "start": start + 1, "end": end, "score": 0.5}, fields{"entity_type": "CARD_NUMBER", "start": start, "end": end, "score": 1})
		}
		results = append(results, entities)
	}
	return toJSON(results)
}

func intervene(texts []string) string {
	answer := fields{"action": "NONE"}
	for i, text := range texts {
		if strings.Contains(text, "forbidden topic") {
			return toJSON(fields{"action": "BLOCKED", "blocked_reason": "it says " + text})
		}
		texts[i] = knownToService.ReplaceAllString(text, redactedCard)
		if texts[i] != text {
			answer = fields{"action": "GUARDRAIL_INTERVENED", "texts": texts}
		}
	}
	return toJSON(answer)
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
			a, s := goAgent(t), newGuardService(t)
			c := front(t, a.address, partners+s.guard(name, "", "action redact\ndetect email"))
			eachClient(t, c.url, kinds("go", p.V1, p.JSONRPC, p.GRPC), func(t *testing.T, sdk client) {
				request := message("😀 Zoë Ünal is bo@example.com, and Zoë Ünal pays")
				parts, _ := everyPlace()
				request.Message.Parts = append(request.Message.Parts, parts...)
				calls := s.during(func() { result[*a2a.Task](sdk, p.SendMessage, request) })
				isRedacted(t, "the agent's request", a.last().body, 10)
				if !strings.Contains(a.last().body, "😀 [card_number] is [email], and [card_number] pays") || len(calls) != 2 || strings.Contains(calls[0], "bo@example.com") {
					t.Errorf("the agent got %q after the calls %q", a.last().body, calls)
				}

				var events []any
				var err error
				calls = s.during(func() { events, err = sdk.exchange(sdk, p.SendStreamingMessage, message("leak"), 0) })
				must(t, err)
				isRedacted(t, "the stream", toJSON(events), 2*(len(planted)-1)+20)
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
	a, s := goAgent(t), newGuardService(t)
	c := front(t, a.address, partners+s.guard("litellm", "", "action redact"))
	a.untouched(t, func() {
		if got := c.rpc("SendMessage", sendParams("a forbidden topic", "", "")).expect(t, 200, "-32602", "vendor", "blocked"); strings.Contains(got.body+c.Log.String(), "forbidden") {
			t.Errorf("the service's reason was passed on: %v", got)
		}
	})
	c.reload(site(a.address, "card http://"+a.address+partners+s.guard("presidio", "", "")))
	a.untouched(t, func() { c.rpc("SendMessage", sendParams(planted, "", "")).expect(t, 200, "-32602", "card_number") })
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
				says(500, planted), says(401, "no"), says(200, "<html>"+planted), says(200, ""), says(200, "null"),
				func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
				func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
				func(w http.ResponseWriter, r *http.Request) {
					http.Redirect(w, r, "http://127.0.0.1:1/", http.StatusTemporaryRedirect)
				},
			}
			for _, body := range nonsense {
				faults = append(faults, says(200, body))
			}
			a, s := goAgent(t), newGuardService(t)
			with := func(inService, inGuard string) string {
				return site(a.address, "card http://"+a.address+partners+s.guard(name, "timeout 300ms\n"+inService, inGuard))
			}
			c := newCaddy(t).start(with("", ""))
			for _, fault := range faults {
				s.answer(fault)
				a.untouched(t, func() {
					c.rpc("SendMessage", sendParams(planted, "", "")).expect(t, 503, "vendor", "the agent has not got it")
				})
			}
			if got := c.metric(fmt.Sprintf(`caddy_a2a_guard_failures_total{agent=%q,guard="vendor"}`, c.url)); got != float64(len(faults)) {
				t.Errorf("%v of %d failures were counted", got, len(faults))
			}

			s.answer(says(500, "down"))
			c.reload(with("", "on responses"))
			for _, method := range []string{"SendMessage", "SendStreamingMessage"} {
				if got := c.rpc(method, sendParams("unchecked", "", "")).expect(t, 200, "the agent did run this call", "the task is"); strings.Contains(got.body, "unchecked") {
					t.Errorf("%s gave %v", method, got)
				}
			}
			c.reload(with("on_failure pass", "detect email\naction redact"))
			c.rpc("SendMessage", sendParams("unchecked bo@example.com", "", "")).expect(t, 200, "unchecked [email]")
			lacksValue(t, "the log", c.Log.String())
		})
	}
}
