package service

import (
	"context"
	"strings"
	"unicode/utf8"

	"github.com/caddya2a/caddy-a2a/guardservice"
)

// LiteLLMPath is that of the generic guardrail API below its base URL.
const LiteLLMPath = "/beta/litellm_basic_guardrail_api"

// LiteLLM speaks LiteLLM's generic guardrail API.
type LiteLLM struct{ Endpoint *Endpoint }

// guardrailRequest always has the members that some servers require.
type guardrailRequest struct {
	Texts       []string               `json:"texts"`
	InputType   guardservice.Direction `json:"input_type"`
	CallID      string                 `json:"litellm_call_id,omitempty"`
	TraceID     string                 `json:"litellm_trace_id,omitempty"`
	RequestData struct {
		Caller string `json:"user_api_key_alias,omitempty"`
	} `json:"request_data"`
	Params struct{} `json:"additional_provider_specific_params"`
}

// guardrailResponse leaves out blocked_reason, which may quote what was found.
type guardrailResponse struct {
	Action string    `json:"action"`
	Texts  []*string `json:"texts"`
}

// Inspect implements [guardservice.Service].
func (l *LiteLLM) Inspect(ctx context.Context, call guardservice.Call, texts []string) (verdict guardservice.Verdict, _ error) {
	request := guardrailRequest{Texts: texts, InputType: call.Direction, CallID: call.RequestID, TraceID: call.ContextID}
	request.RequestData.Caller = strings.ToValidUTF8(call.Caller, "\ufffd")
	response, err := post[guardrailResponse](ctx, l.Endpoint, request)
	switch {
	case err != nil:
		return verdict, err
	case response.Action == "BLOCKED":
		return guardservice.Verdict{Blocked: true}, nil
	case response.Action != "NONE" && response.Action != "GUARDRAIL_INTERVENED":
		return verdict, l.Endpoint.nonsense("has no action that its contract defines")
	case response.Action == "NONE" && len(response.Texts) == 0:
		return verdict, nil
	case len(response.Texts) != len(texts):
		return verdict, l.Endpoint.nonsense("has another number of texts than it was asked about")
	}
	for i, changed := range response.Texts { // LiteLLM applies them with NONE too.
		if changed == nil {
			return guardservice.Verdict{}, l.Endpoint.nonsense("has null for a text")
		}
		verdict.Findings = appendChanges(verdict.Findings, i, texts[i], *changed)
	}
	return verdict, nil
}

// The texts are taken to agree again where anchor bytes are the same. That is looked for so far into each.
const anchor, longestValue, longestReplacement = 4, 4 << 10, 64

// appendChanges appends findings whose replacements make one text of another. They are kept small, so that each chunk
// of a stream keeps its own text. A general diff would take quadratic time for a text that is rewritten.
func appendChanges(findings []guardservice.Finding, index int, before, after string) []guardservice.Finding {
	for i, j, done := 0, 0, 0; ; {
		for i < len(before) && j < len(after) && before[i] == after[j] {
			i, j = i+1, j+1
		}
		if i == len(before) && j == len(after) {
			return findings
		}
		for i > done && (!beginsRune(before, i) || !beginsRune(after, j)) {
			i, j = i-1, j-1
		}
		if i == len(before) { // Text has been added at the end, and a finding needs a character.
			_, size := utf8.DecodeLastRuneInString(before)
			i, j = i-size, j-size
		}
		removed, added := nextAgreement(before[i:], after[j:])
		findings = append(findings, guardservice.Finding{Text: index, Start: i, End: i + removed, Kind: "changed", Replacement: new(after[j : j+added])})
		i, j = i+removed, j+added
		done = i
	}
}

func beginsRune(text string, at int) bool { return at == len(text) || utf8.RuneStart(text[at]) }

// nextAgreement returns the lengths after which two texts go on alike. The first is not 0.
func nextAgreement(before, after string) (removed, added int) {
	_, first := utf8.DecodeRuneInString(before)
	near := before[first:min(len(before), longestValue)]
	for added := 0; added <= longestReplacement && added+anchor <= len(after); added++ {
		if at := strings.Index(near, after[added:added+anchor]); at >= 0 && beginsRune(after, added) {
			return first + at, added
		}
	}
	same := 0
	for same < len(before)-first && same < len(after) && before[len(before)-1-same] == after[len(after)-1-same] {
		same++
	}
	for !beginsRune(before, len(before)-same) {
		same--
	}
	return len(before) - same, len(after) - same
}
