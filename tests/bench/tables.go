//go:build linux

package main

import (
	"fmt"
	"strings"
)

// table is one kind of request. Its first row is what the others are compared to.
type table struct {
	title       string
	path, body  string
	conditional bool
	connections int
	streams     bool
	rows        []row
}

// row is a proxy: the lines of a Caddy site, or of an HAProxy frontend.
type row struct {
	name           string
	caddy, haproxy string
	credential     string   // the header, if it is not the usual token
	path, body     string   // if they are not the table's
	headers        []string // beside the usual ones
	binary         string   // if it is not this build of Caddy
	newTokens      bool
	h2c            bool
}

// beside returns the table with each row of the gateway again for each other build of it.
func (t table) beside(binaries []string) table {
	var rows []row
	for _, own := range t.rows {
		rows = append(rows, own)
		if strings.HasPrefix(own.caddy, "a2a {") {
			for _, binary := range binaries {
				other := own
				other.name, other.binary = own.name+", with "+binary, binary
				rows = append(rows, other)
			}
		}
	}
	t.rows = rows
	return t
}

const (
	apiKey    = "bench-key-0123456789"
	audience  = "https://agent.test"
	extension = "urn:bench:required"
	cardPath  = "/.well-known/agent-card.json"
	// basicHash is of the password "bench", at bcrypt's lowest cost. Caddy caches it.
	basicHash = "$2a$04$TY61iYoKsPK1fxMKK79hSeIUZAX.h96ncGyUd0QXF1p5YaUgDTcYm"
)

const card = `{"name":"Bench","description":"Gives a fixed answer.","version":"1",
"supportedInterfaces":[{"url":"http://localhost/rpc","protocolBinding":"JSONRPC","protocolVersion":"1.0"}],
"capabilities":{"streaming":true,"extensions":[{"uri":"` + extension + `","required":true}]},
"defaultInputModes":["text/plain","application/pdf","application/json"],"defaultOutputModes":["text/plain"],
"skills":[{"id":"answer","name":"Answer","description":"Answers.","tags":["bench"]}]}`

func rpc(method, params string) string {
	return `{"jsonrpc":"2.0","id":"1","method":"` + method + `","params":` + params + `}`
}

func message(part string) string {
	return `{"message":{"messageId":"9b2c41f0","role":"ROLE_USER","parts":[` + part + `]}}`
}

// text returns a JSON string of about a size.
func text(size int) string {
	const line = `The ferry to Årø leaves at nine, \"weather permitting\", and is back by noon.\n`
	return `"` + strings.Repeat(line, size/len(line)) + `"`
}

func prose(size int) string { return message(`{"text":` + text(size) + `}`) }

func toolCall(size int) string {
	return rpc("tools/call", `{"name":"send_message","arguments":{"message":`+text(size)+`}}`)
}

var mcpHeaders = []string{"Accept: application/json, text/event-stream", "Mcp-Protocol-Version: 2025-11-25"}

func file(size int) string {
	return message(`{"mediaType":"application/pdf","raw":"` + strings.Repeat("JVBERi0xLjcKJeLj", size/16) + `"}`)
}

// gateway turns on every check that costs an ordinary call anything.
func (r *rig) gateway(scheme, more string) string {
	// Each row measures one feature, so only the rows that name isolation have it.
	if !strings.Contains(more, "isolate_tasks") {
		more += "\nisolate_tasks off"
	}
	return `a2a {
		card card.json
		public_url http://agent.test
		` + scheme + `
		require callers use
		operation SendMessage GetTask {
			scopes use
		}
		enforce_input_modes
		rate_limit 1000000000 1m
		` + more + "\n}\nreverse_proxy " + r.backend.address
}

func (r *rig) tables() []table {
	jwt := fmt.Sprintf("bearer callers {\nissuer %s\njwks_url %[1]s/keys\naudience %s\n}", r.issuer(), audience)
	key := "api_key callers {\nkey alice " + apiKey + " use\n}"
	bare := row{name: "Bare `reverse_proxy`", caddy: "reverse_proxy " + r.backend.address}
	guarded := row{name: "`a2a`, `isolate_tasks off`", caddy: r.gateway(jwt, "")}
	isolated := row{name: "`a2a`, the defaults", caddy: r.gateway(jwt, "isolate_tasks")}
	const allKinds, toNowhere = "guard all {\ndetect secrets card_number iban email phone us_ssn\n}", "audit {\noutput file /dev/null {\nroll_disabled\n}\n}"
	scanning := row{name: "A guard for all kinds", caddy: r.gateway(jwt, allKinds)}
	recording := row{name: "`audit`", caddy: r.gateway(jwt, toNowhere)}
	send := func(title, params string, connections int, rows ...row) table {
		return table{title: title, path: "/rpc", body: rpc("SendMessage", params), connections: connections, rows: rows}
	}
	haproxyJWT := fmt.Sprintf(`http-request set-var(txn.token) http_auth_bearer
		http-request deny unless { var(txn.token),jwt_verify("RS256","public.pem") -m int 1 }
		http-request deny unless { var(txn.token),jwt_payload_query('$.iss') -m str %s }
		http-request deny unless { var(txn.token),jwt_payload_query('$.aud') -m str %s }
		http-request set-var(txn.now) date
		http-request deny unless { var(txn.token),jwt_payload_query('$.exp','int'),sub(txn.now) -m int gt 0 }`, r.issuer(), audience)
	served := r.fetchCard(guarded)

	return []table{
		{title: "A send that makes a task", path: "/rpc?new", body: rpc("SendMessage", prose(900)), connections: 32, rows: []row{
			bare, isolated, {name: scanning.name, caddy: r.gateway(jwt, "isolate_tasks\n"+allKinds)}, {name: recording.name, caddy: r.gateway(jwt, "isolate_tasks\n"+toNowhere)},
		}},
		{title: "GetTask", path: "/rpc", body: rpc("GetTask", `{"id":"`+fixedTask+`"}`), connections: 32, rows: []row{bare, isolated}},
		send("Sends without isolation", prose(900), 32, bare,
			guarded,
			row{name: "An API key", caddy: r.gateway(key, ""), credential: "X-API-Key: " + apiKey},
			row{name: "A new RS256 token each time", caddy: guarded.caddy, newTokens: true},
			row{name: "`bridge`, not translated", caddy: r.gateway(jwt, "bridge")},
			row{name: "`bridge`, translated from HTTP+JSON", caddy: r.gateway(jwt, "bridge"), path: "/rpc/message:send", body: prose(900)},
			row{name: "`agent_auth header`", caddy: r.gateway(jwt, "agent_auth header X-Agent-Key "+apiKey)},
			row{name: "`identity_token`", caddy: r.gateway(jwt, "identity_token")},
			row{name: "`mcp`, as a tool call", caddy: r.gateway(jwt, "mcp"), path: "/mcp", body: toolCall(900), headers: mcpHeaders},
			scanning, recording,
			row{name: "Caddy's `basic_auth`", caddy: "basic_auth {\nalice " + basicHash + "\n}\n" + bare.caddy, credential: "Authorization: Basic YWxpY2U6YmVuY2g="},
			row{name: "HAProxy, `jwt_verify` each time", haproxy: haproxyJWT}),
		send("1 MiB SendMessage, a file", file(1<<20), 4, bare, guarded),
		send("10 MiB SendMessage, a file", file(10<<20), 4, bare, guarded),
		send("1 MiB SendMessage, text with escapes", prose(1<<20), 4, bare, guarded, scanning),
		{title: "The signed card", path: cardPath, connections: 32, rows: []row{
			{name: "`respond`, the same body", caddy: "respond `" + served + "`"}, {name: "`a2a`", caddy: guarded.caddy},
		}},
		{title: "The card, not modified", path: cardPath, conditional: true, connections: 32, rows: []row{
			{name: "`respond 304`", caddy: "respond 304"}, {name: "`a2a`", caddy: guarded.caddy},
		}},
		{title: "5,000 open SSE streams", path: "/rpc?stream", body: rpc("SendStreamingMessage", prose(900)), connections: 5000, streams: true, rows: []row{
			bare, {name: guarded.name, caddy: r.gateway(jwt, "max_calls 5000")}, {name: isolated.name, caddy: r.gateway(jwt, "max_calls 5000\nisolate_tasks")},
		}},
	}
}
