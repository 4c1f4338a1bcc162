package harness

import (
	"encoding/base64"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/a2aproject/a2a-go/v2/a2acrypto"
)

// Fields are those of a card.
type Fields = map[string]any

func (a *Agent) SetDocument(card string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.Card = card
}

func (a *Agent) SetCard(changes Fields) { a.SetDocument(a.CardWith(changes)) }

func (a *Agent) At(binding, path string) Fields {
	url := "http://" + a.Address + path
	if binding == "GRPC" {
		url = a.Address
	}
	return Fields{"url": url, "protocolBinding": binding, "protocolVersion": "1.0"}
}

// CardWith returns a 1.0 card with three bindings. A nil change removes a field.
func (a *Agent) CardWith(changes Fields) string {
	card := Fields{
		"name": "Test Agent", "description": "Echoes.", "version": "1",
		"supportedInterfaces": []Fields{a.At("JSONRPC", "/rpc"), a.At("HTTP+JSON", "/rest"), a.At("GRPC", "")},
		"capabilities":        Fields{"streaming": true, "pushNotifications": true, "extendedAgentCard": true},
		"defaultInputModes":   []string{"text/plain"}, "defaultOutputModes": []string{"text/plain"},
		"skills": []Fields{Skill("echo")},
	}
	maps.Copy(card, changes)
	maps.DeleteFunc(card, func(_ string, value any) bool { return value == nil })
	return ToJSON(card)
}

func ToJSON(value any) string {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(encoded)
}

func Needs(scheme string, scopes ...string) []Fields {
	return []Fields{{"schemes": Fields{scheme: Fields{"list": append([]string{}, scopes...)}}}}
}

// Skill is for partners with the scopes, if there are any.
func Skill(id string, scopes ...string) Fields {
	s := Fields{"id": id, "name": id, "description": id, "tags": []string{id}}
	if scopes != nil {
		s["securityRequirements"] = Needs("partners", scopes...)
	}
	return s
}

func (a *Agent) ExtendedCard() string {
	return a.CardWith(Fields{"skills": []Fields{Skill("echo"), Skill("members"), Skill("admin", "admin")}})
}

// BothVersions are the lines that publish all that GoAgent speaks.
const BothVersions = `
	interface JSONRPC 1.0 /rpc
	interface HTTP+JSON 1.0 /rest
	interface GRPC 1.0
	interface JSONRPC 0.3 /rpc03
	interface HTTP+JSON 0.3 /rest03
	interface GRPC 0.3
`

// GoVerifies has the Go SDK's resolver fetch and verify a document.
func GoVerifies(t *testing.T, document, jwksURL string) error {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, document) }))
	defer server.Close()
	resolver := agentcard.Resolver{Verifier: a2acrypto.NewVerifier(a2acrypto.VerifierConfig{KeyResolver: a2acrypto.NewJWKSKeyResolver(nil, []string{jwksURL})})}
	card, err := resolver.Resolve(t.Context(), server.URL)
	if err == nil && len(card.Signatures) == 0 { // which the resolver lets pass
		t.Fatal("the card is not signed")
	}
	return err
}

// Signers returns the protected header of each of a card's signatures.
func Signers(t *testing.T, document string) (all []map[string]string) {
	for _, signature := range Parse[a2a.AgentCard](t, []byte(document)).Signatures {
		header, err := base64.RawURLEncoding.DecodeString(signature.Protected)
		Must(t, err)
		all = append(all, *Parse[map[string]string](t, header))
	}
	return all
}

func TenantInterfaces(names ...string) (lines string) {
	for _, name := range names {
		block := " {\ntenant " + name + "\n}\n"
		lines += "interface JSONRPC 1.0 /rpc" + block + "interface HTTP+JSON 1.0 /tenants" + block + "interface GRPC 1.0" + block
	}
	return lines
}

// Card03 gives a card the 0.3 shape.
func Card03(endpoint, binding string) Fields {
	return Fields{"supportedInterfaces": nil, "protocolVersion": "0.3.0", "url": endpoint, "preferredTransport": binding}
}

func KeyIDs(t *testing.T, card string) (ids []string) {
	for _, header := range Signers(t, card) {
		ids = append(ids, header["kid"])
	}
	return slices.Compact(slices.Sorted(slices.Values(ids)))
}
