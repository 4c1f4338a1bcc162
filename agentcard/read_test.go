package agentcard_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/caddya2a/caddy-a2a/agentcard"
)

const (
	basics = `"name":"Harbour","description":"Tides.","version":"1"`
	modes  = `"defaultInputModes":["text/plain"],"defaultOutputModes":["text/plain"]`
	iface  = `"supportedInterfaces":[{"url":"https://h.example/rpc","protocolBinding":"JSONRPC","protocolVersion":"1.0"}]`
	clean  = `{` + basics + `,` + modes + `,` + iface + `,"capabilities":{},"skills":[]}`
)

func card(fields string) string { return `{` + basics + `,` + fields + `}` }

func canonical(t testing.TB, document string) (string, *agentcard.Card) {
	t.Helper()
	read, err := agentcard.Read([]byte(document))
	if err != nil {
		t.Fatal(err)
	}
	payload, err := agentcard.Canonical(read.AgentCard)
	if err != nil {
		t.Fatal(err)
	}
	return string(payload), read
}

func interfaces(list ...string) string {
	var all []string
	for _, i := range list {
		f := strings.Fields(i)
		all = append(all, fmt.Sprintf(`{"protocolBinding":%q,"protocolVersion":%q,"url":%q}`, f[0], f[1], f[2]))
	}
	return `"supportedInterfaces":[` + strings.Join(all, ",") + `]`
}

const (
	headerKey = `{"k":{"apiKeySecurityScheme":{"location":"header","name":"X-K"}}}`
	nobody    = `"securityRequirements":[{"schemes":{"(not understood)":{}}}]`
)

// Each deviation has a small card, what it must become, and a field to report.
var deviations = map[string]struct{ fields, want, finding string }{
	"0.3 shape": {
		`"protocolVersion":"0.3.0","url":"https://h.example/a","preferredTransport":"GRPC","additionalInterfaces":[{"url":"https://h.example/a","transport":"GRPC"},{"url":"https://h.example/r","transport":"HTTP+JSON"}]`,
		interfaces("GRPC 0.3 https://h.example/a", "HTTP+JSON 0.3 https://h.example/r"), "repair url",
	},
	"0.2 shape":               {`"protocolVersion":"0.2.5","url":"https://h.example"`, interfaces("JSONRPC 0.3 https://h.example"), "repair url"},
	"no version":              {`"url":"https://h.example"`, interfaces("JSONRPC 0.3 https://h.example"), "repair url"},
	"1.0 in the old shape":    {`"protocolVersion":"1.0","url":"https://h.example"`, interfaces("JSONRPC 1.0 https://h.example"), "warning protocolVersion"},
	"patch and letter case":   {interfaces("json-rpc 1.0.1 https://h.example", "rest 1.0 https://h.example"), interfaces("JSONRPC 1.0 https://h.example", "HTTP+JSON 1.0 https://h.example"), "repair supportedInterfaces[0]"},
	"version beside the list": {`"protocolVersions":["0.2.6"],"supportedInterfaces":[{"url":"https://h.example","protocolBinding":"JSONRPC"}]`, interfaces("JSONRPC 0.3 https://h.example"), "repair supportedInterfaces[0].protocolVersion"},
	"unknown binding":         {interfaces("WEBSOCKET 1.0 wss://h.example"), interfaces(), "warning supportedInterfaces[0]"},
	"version 0.1":             {`"protocolVersion":"0.1.0","url":"https://h.example"`, interfaces(), "warning url"},
	"no endpoint":             {`"url":""`, interfaces(), "warning supportedInterfaces"},
	"localhost":               {`"url":"http://0.0.0.0:9000","iconUrl":"http://localhost:9001"`, "0.0.0.0", "warning iconUrl"},
	"credential in a URL":     {`"documentationUrl":"https://h.example/d?api_key=s3cret"`, "api_key", "warning documentationUrl"},
	"password in a URL":       {`"iconUrl":"https://u:s3cret@h.example/i"`, "h.example", "warning iconUrl"},
	"modes":                   {`"defaultInputModes":["text","text/plain","json"]`, `"defaultInputModes":["text/plain","application/json"]`, "repair defaultInputModes[0]"},
	"one mode":                {`"defaultInputModes":"image/png"`, `"defaultInputModes":["image/png"]`, "repair defaultInputModes"},
	"unknown field":           {`"author":"x"`, `"capabilities":{},"defaultInputModes"`, "repair author"},
	"null":                    {`"provider":null,"capabilities":{"streaming":null}`, `"capabilities":{}`, "repair provider"},
	"snake_case":              {`"capabilities":{"push_notifications":true}`, `"capabilities":{"pushNotifications":true}`, "repair capabilities.push_notifications"},
	"boolean as a string":     {`"capabilities":{"streaming":"False"}`, `"capabilities":{"streaming":false}`, "repair capabilities.streaming"},
	"skill without id":        {`"skills":[{"name":"Tide Times!"}]`, `"skills":[{"description":"Tide Times!","id":"tide-times","name":"Tide Times!","tags":["tide-times"]}]`, "repair skills[0].id"},
	"extended card flag":      {`"supportsAuthenticatedExtendedCard":true`, `"capabilities":{"extendedAgentCard":true}`, "repair supportsAuthenticatedExtendedCard"},
	"0.3 scheme":              {`"securitySchemes":{"k":{"type":"apiKey","in":"Header","name":"X-K"}}`, headerKey, "repair securitySchemes.k"},
	"JavaScript scheme":       {`"securitySchemes":{"k":{"scheme":{"$case":"apiKeySecurityScheme","value":{"location":"header","name":"X-K"}}}}`, headerKey, "repair securitySchemes.k"},
	"unwrapped scheme":        {`"securitySchemes":{"k":{"location":"header","name":"X-K"}}`, headerKey, "repair securitySchemes.k"},
	"incomplete scheme":       {`"securitySchemes":{"k":{"type":"apiKey"}}`, `"securitySchemes":{"k":{}}`, "warning securitySchemes.k"},
	"two flows": {
		`"securitySchemes":{"o":{"type":"oauth2","flows":{"password":{},"clientCredentials":{"tokenUrl":"https://h.example/t","scopes":["a"]}}}}`,
		`"flows":{"clientCredentials":{"scopes":{"a":""},"tokenUrl":"https://h.example/t"}}`, "warning securitySchemes.o.flows.password",
	},
	"0.3 requirement":              {`"security":[{"k":["a"]},{}]`, `"securityRequirements":[{"schemes":{"k":{"list":["a"]}}},{}]`, "repair security"},
	"0.3 requirement, 1.0 name":    {`"securityRequirements":[{"k":[]}]`, `"securityRequirements":[{"schemes":{"k":{}}}]`, "repair securityRequirements"},
	"0.3 requirement of a skill":   {`"skills":[{"id":"s","security":[{"k":["a"]}]}]`, `"securityRequirements":[{"schemes":{"k":{"list":["a"]}}}]`, "repair skills[0].security"},
	"requirement not understood":   {`"security":["bearer"]`, nobody, "warning security"},
	"scopes not understood":        {`"security":[{"k":{"scopes":["a"]}}]`, nobody, "warning security"},
	"requirements that contradict": {`"security":[{"k":[]}],"securityRequirements":[{}]`, nobody, "warning security"},
	"skill's stray authentication": {`"skills":[{"id":"s","requiresAuth":true}]`, nobody, "warning skills[0].requiresAuth"},
	"authentication block":         {`"authentication":{"schemes":["Bearer"]}`, `{"httpAuthSecurityScheme":{"scheme":"Bearer"}}`, "repair authentication"},
}

func TestDeviations(t *testing.T) {
	for name, d := range deviations {
		t.Run(name, func(t *testing.T) {
			got, read := canonical(t, card(d.fields))
			reported := slices.ContainsFunc(read.Findings, func(f agentcard.Finding) bool { return string(f.Level)+" "+f.Field == d.finding })
			if !strings.Contains(got, d.want) || !reported || strings.Contains(fmt.Sprint(read.Findings), "s3cret") {
				t.Errorf("got %s\nwith %v\nwant %s with %s", got, read.Findings, d.want, d.finding)
			}
		})
	}
}

func TestAuthenticationNeverReadsAsPublic(t *testing.T) {
	for fields, public := range map[string]bool{
		`"securitySchemes":{"k":{"type":"magic"}}`: false, `"securitySchemes":[{"type":"http"}]`: false,
		`"authentication":{"schemes":["OAuth2"]}`: false, `"authentication":{"oauth":{}}`: false, `"auth":"token"`: false,
		`"Security":{"k":[]}`: false, `"security":[null]`: false, `"security":true`: false, `"x-auth-required":true`: false,
		`"authentication":{"schemes":["none"]}`: true, `"security":[]`: true, `"author":"A"`: true, `"authentication":null`: true,
	} {
		_, read := canonical(t, card(fields))
		read.StateRequirements()
		if got := len(read.GetSecurityRequirements()) == 0; got != public {
			t.Errorf("%s: public is %v", fields, got)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want, read := canonical(t, clean)
	if len(read.Findings) > 0 {
		t.Errorf("a clean card has findings: %v", read.Findings)
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, document := range map[string]string{
		"BOM": "\ufeff" + clean, "UTF-16": utf16, "CRLF": strings.ReplaceAll(clean, ",", ",\r\n"),
		"comments": "// a card\n" + strings.Replace(clean, ",", ", /* why */", 1) + " // end", "trailing commas": strings.ReplaceAll(clean, `"]`, `",]`),
	} {
		if got, _ := canonical(t, document); got != want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestInvalidCardsNameTheField(t *testing.T) {
	for document, want := range map[string]string{
		`{"version":"1"}`:                            "name: is required",
		`{"name":"A"}`:                               "version: is required",
		`{"name":["A"],"version":"1"}`:               "name: must be a string",
		card(`"capabilities":{"streaming":"maybe"}`): "capabilities.streaming: must be true or false",
		card(`"capabilities":["streaming"]`):         "capabilities: must be an object",
		card(`"skills":[{"tags":[]}]`):               "skills[0].id: is required",
		card(`"icon_url":"a","iconUrl":"b"`):         "iconUrl: is given in two spellings",
		card(`"name":"B"`):                           `"name"`,
		card(`"capabilities":{"extensions":[{"uri":"u","params":{"n":9007199254740993}}]}`): "params.n: a whole number",
		card(`"x":` + strings.Repeat("[", 70) + strings.Repeat("]", 70)):                    "nested more than 64",
		strings.Repeat("[", 1<<19):         "more than 50000",
		strings.Repeat(" ", 1<<20) + clean: "larger than 1 MiB",
		"{\"name\":\"caf\xe9\"}":           "UTF-8",
		"<html>":                           "line 1",
		"[]":                               "must be a JSON object",
	} {
		_, err := agentcard.Read([]byte(document))
		if _, typed := errors.AsType[*agentcard.InvalidError](err); !typed || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: got %v, want %q", document, err, want)
		}
	}
}

func TestEndpoints(t *testing.T) {
	for _, test := range []struct {
		public, want string
		listed       []string
	}{
		{"https://g.example", "JSONRPC/rpc GRPC, 1 dropped", []string{"JSONRPC 1.0 http://a:9000/rpc", "GRPC 1.0 a:9000", "GRPC 0.3 a:9001"}},
		{"https://g.example/b", "JSONRPC/rpc HTTP+JSON/ JSONRPC/billing, 1 dropped", []string{
			"JSONRPC 1.0 https://g.example/b/rpc", "HTTP+JSON 1.0 https://g.example:443/b", "JSONRPC 0.3 https://g.example/billing", "GRPC 1.0 g.example:443",
		}},
		{"https://g.example", "JSONRPC/a%2Fb?v=1, 1 dropped", []string{"JSONRPC 1.0 http://a/a%2Fb?v=1", "JSONRPC 1.0 http://a/a%2Fb?v=2"}},
	} {
		_, read := canonical(t, card(interfaces(test.listed...)))
		public, _ := url.Parse(test.public)
		endpoints, dropped := read.Endpoints(public)
		var got []string
		for _, e := range endpoints {
			got = append(got, strings.TrimSuffix(string(e.Binding)+e.Path+"?"+e.Query, "?"))
		}
		if text := fmt.Sprintf("%s, %d dropped", strings.Join(got, " "), len(dropped)); text != test.want {
			t.Errorf("got %s, want %s", text, test.want)
		}
	}
}

// FuzzRead checks that whatever is read can be served, and reads back the same.
func FuzzRead(f *testing.F) {
	f.Add([]byte(clean))
	for _, d := range deviations {
		f.Add([]byte(card(d.fields)))
	}
	f.Fuzz(func(t *testing.T, document []byte) {
		read, err := agentcard.Read(document)
		if err != nil {
			return
		}
		read.Endpoints(new(url.URL))
		first, err := agentcard.Canonical(read.AgentCard)
		if err != nil || !json.Valid(first) {
			t.Fatalf("%s, %v", first, err)
		}
		// A large exponent is written out as digits, which the reader refuses.
		if again, err := agentcard.Read(first); err == nil {
			if second, _ := agentcard.Canonical(again.AgentCard); !bytes.Equal(first, second) {
				t.Fatalf("%s\nreads back as\n%s", first, second)
			}
		} else if !strings.Contains(err.Error(), "2^53") {
			t.Fatalf("%s: %v", first, err)
		}
	})
}

func ExampleRead() {
	read, _ := agentcard.Read([]byte(`{"name": "Tides", "version": "1", "url": "https://tides.example", /* 0.3 */}`))
	fmt.Println(read.GetSupportedInterfaces()[0].GetProtocolVersion(), read.GetDefaultInputModes())
	// Output: 0.3 [text/plain]
}
