package harness

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// SendIn sends a text in a context, or in none.
func (c *Caddy) SendIn(context, text string, headers ...string) Answer {
	return c.RPC("SendMessage", SendParams(text, `,"contextId":`+ToJSON(context), ""), headers...)
}

var HTTPClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true}}

// NewRequest takes headers as names and values. An empty value removes one.
func NewRequest(ctx context.Context, method, url, body string, headers ...string) *http.Request {
	r, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		panic(err)
	}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
		if headers[i+1] == "" {
			r.Header.Del(headers[i])
		}
	}
	r.Host = r.Header.Get("Host")
	return r
}

// Do returns status 0 and the error's text if there is no whole answer.
func Do(client *http.Client, r *http.Request) Answer {
	response, err := client.Do(r)
	if err != nil {
		return Answer{Body: err.Error()}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return Answer{Body: string(body) + err.Error()}
	}
	return Answer{response.StatusCode, response.Header, string(body)}
}

func (c *Caddy) Get(path string, headers ...string) Answer {
	return Do(HTTPClient, NewRequest(c.T.Context(), "GET", c.URL+path, "", headers...))
}

func (c *Caddy) AdminCall(method, path, body string, headers ...string) Answer {
	r := NewRequest(c.T.Context(), method, "http://"+c.Admin+path, body, headers...)
	r.Close = true // a reload replaces the admin server
	return Do(HTTPClient, r)
}

// Request is a 1.0 request as alice, unless the headers say otherwise.
func (c *Caddy) Request(ctx context.Context, method, path, body string, headers ...string) *http.Request {
	usual := []string{"A2A-Version", "1.0", "X-API-Key", AliceKey}
	if body != "" {
		usual = append(usual, "Content-Type", "application/json")
	}
	return NewRequest(ctx, method, c.URL+path, body, append(usual, headers...)...)
}

func (c *Caddy) Call(method, path, body string, headers ...string) Answer {
	return Do(HTTPClient, c.Request(c.T.Context(), method, path, body, headers...))
}

func (c *Caddy) RPC(method, params string, headers ...string) Answer {
	return c.Call("POST", "/rpc", RPCBody(method, params), headers...)
}

// Send is a SendMessage over JSON-RPC.
func (c *Caddy) Send(headers ...string) Answer { return c.RPC("SendMessage", Hello, headers...) }

// SendOverGRPC returns the status of a SendMessage as alice.
func (c *Caddy) SendOverGRPC() *status.Status {
	request := &a2apb.SendMessageRequest{Message: &a2apb.Message{MessageId: "m", Role: a2apb.Role_ROLE_USER, Parts: []*a2apb.Part{{Content: &a2apb.Part_Text{Text: "hello"}}}}}
	_, err := c.GRPC().SendMessage(metadata.NewOutgoingContext(c.T.Context(), GRPCAsAlice), request)
	return status.Convert(err)
}

// Dial writes a request's head as it is, with alice's key and version 1.0.
func (c *Caddy) Dial(line, headers, body string) net.Conn {
	conn, err := net.Dial("tcp", c.Address)
	Must(c.T, err)
	c.T.Cleanup(func() { _ = conn.Close() })
	Must(c.T, conn.SetDeadline(time.Now().Add(Patience)))
	_, err = fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: %s\r\nX-API-Key: %s\r\nA2A-Version: 1.0\r\n%s\r\n%s", line, c.Address, AliceKey, headers, body)
	Must(c.T, err)
	return conn
}

func (c *Caddy) Raw(line, headers, body string) Answer {
	response, err := http.ReadResponse(bufio.NewReader(c.Dial(line, headers, body)), &http.Request{Method: strings.Fields(line)[0]})
	Must(c.T, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	Must(c.T, err)
	return Answer{response.StatusCode, response.Header, string(text)}
}

func (c *Caddy) GRPC() a2apb.A2AServiceClient {
	conn, err := grpc.NewClient(c.Address, Plaintext)
	Must(c.T, err)
	c.T.Cleanup(func() { _ = conn.Close() })
	return a2apb.NewA2AServiceClient(conn)
}

var GRPCAsAlice = metadata.Pairs("a2a-version", "1.0", "x-api-key", AliceKey)

func (c *Caddy) GetTask(id string, headers ...string) Answer {
	return c.RPC("GetTask", `{"id":"`+id+`"}`, headers...)
}

func (c *Caddy) SendTo(prefix string, headers ...string) Answer {
	return c.Call("POST", prefix+"/rpc", RPCBody("SendMessage", Hello), headers...)
}
