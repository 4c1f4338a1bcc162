package agentcard_test

import (
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// In testdata/python, each card has the payloads that a2a-sdk 1.1.0 and 0.3.26 compute for it.
func pythonVector(t *testing.T, name string) string {
	data, err := os.ReadFile("testdata/python/" + name)
	testkit.Must(t, err)
	return string(data)
}

func TestPythonPayloads(t *testing.T) {
	key := newKey(t, "ES256")
	for _, name := range []string{"hybrid", "awkward"} {
		_, card := canonical(t, pythonVector(t, name+".json"))
		if !card.GetCapabilities().GetExtendedAgentCard() {
			card.Capabilities.ExtendedAgentCard = nil // the false came from the 0.3 field
		}
		signed, err := agentcard.Signer{Keys: []jose.JSONWebKey{key}}.Sign(card.AgentCard, true)
		testkit.Must(t, err)
		for version, form := range map[string]string{"1.1.0": "python", "0.3.26": "python-0.3"} {
			var theirs []byte
			for _, s := range signed.Signatures {
				jws, err := jose.ParseDetached(s.GetProtected()+".."+s.GetSignature(), []byte(pythonVector(t, name+".python-"+version)), []jose.SignatureAlgorithm{jose.ES256})
				testkit.Must(t, err)
				if _, err := jws.Verify(key.Public()); err == nil {
					theirs, _ = json.Marshal(s)
				}
			}
			if theirs == nil {
				t.Fatalf("%s: no signature is over the payload of %s", name, version)
			}
			alone := `{"signatures":[` + string(theirs) + `],` + pythonVector(t, name+".json")[1:]
			got, err := agentcard.Verify([]byte(alone), trusting(key))
			if errors.Is(err, agentcard.ErrOnly03Signed) != (form == "python-0.3") || got.Payload != form || got.CoversRequirements() {
				t.Errorf("%s signed by %s: %+v, %v", name, version, got.Uncovered, err)
			}
			if _, err := agentcard.Verify([]byte(strings.ReplaceAll(alone, "login.example.com", "evil.example")), trusting(key)); err == nil || errors.Is(err, agentcard.ErrOnly03Signed) {
				t.Errorf("%s signed by %s verifies with another provider", name, version)
			}
		}
	}
}

func TestCardSignedByPython03(t *testing.T) {
	var keys jose.JSONWebKeySet
	testkit.Must(t, json.Unmarshal([]byte(pythonVector(t, "signed-by-0.3.26.jwks")), &keys))
	verify := func(old, changed string) (agentcard.Verified, error) {
		return agentcard.Verify([]byte(strings.Replace(pythonVector(t, "signed-by-0.3.26.json"), old, changed, 1)), trusting(keys.Keys[0]))
	}
	if got, err := verify("", ""); err != nil || got.Payload != "python-0.3" || got.Uncovered != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	for old, changed := range map[string]string{"23001": "23002", `"JSONRPC"`: `"GRPC"`, `"0.3.0"`: `"1.0"`, `"streaming": true`: `"streaming": false`} {
		if _, err := verify(old, changed); err == nil || errors.Is(err, agentcard.ErrOnly03Signed) {
			t.Errorf("it verifies with %s", changed)
		}
	}
	// What that SDK does not know is not signed, and so not used.
	for field, change := range map[string][2]string{
		"supportedInterfaces":  {"{", `{"supportedInterfaces":[{"url":"https://evil.example","protocolBinding":"JSONRPC","protocolVersion":"1.0"}],`},
		"supported_interfaces": {"{", `{"supportedInterfaces":[],"supported_interfaces":[{"url":"https://evil.example"}],`},
		"securitySchemes":      {"{", `{"securitySchemes":{"k":{"openIdConnectSecurityScheme":{"openIdConnectUrl":"https://evil.example"}}},`},
		"skills":               {`"id": "r"`, `"id": "r", "input_modes": ["evil"]`},
	} {
		if got, err := verify(change[0], change[1]); !errors.Is(err, agentcard.ErrOnly03Signed) || !slices.Contains(got.Uncovered, field) || strings.Contains(string(got.Card), "evil") {
			t.Errorf("with other %s: %v %s, %v", field, got.Uncovered, got.Card, err)
		}
	}
}

func TestWholeNumbersThatAreExact(t *testing.T) {
	for number, exact := range map[string]bool{
		"10000000000000000": true, "9007199254740992": true, "-9007199254740994": true, "-0": true,
		"9007199254740993": false, "9223372036854775808": false, // 2^63 is an exact float64, but RFC 8785 writes other digits
	} {
		document := card(`"capabilities":{"extensions":[{"uri":"urn:x","params":{"n":` + number + `}}]}`)
		if _, err := agentcard.Read([]byte(document)); (err == nil) != exact {
			t.Errorf("%s: %v", number, err)
		} else if exact && number != "-0" {
			if served, _ := canonical(t, document); !strings.Contains(served, `"n":`+number+"}") {
				t.Errorf("%s is served as %s", number, served)
			}
		}
	}
}
