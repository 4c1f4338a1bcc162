package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/internal/base/address"
	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/internal/front/answer"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file finds the agent that send talks to, and carries its requests.

// maxReceived is the most bytes of one response or event, and of a whole answer.
const maxReceived = 256 << 20

// remoteAgent is an agent's interface at an address. It is an [upstream.Upstream].
type remoteAgent struct {
	upstream.Proxy
	card     *agentcard.Card
	endpoint protocol.Endpoint
	origin   *url.URL
	// header and query are the user's, and may hold credentials.
	header http.Header
	query  string

	transport *http.Transport
	// status and requestID are those of the latest response.
	status    int
	requestID string
}

func (f *sendFlags) findAgent(cmd *cobra.Command, location string, o output) (*remoteAgent, error) {
	given, err := url.Parse(location)
	if err != nil || !fetch.IsURL(location) || given.Host == "" || given.User != nil {
		return nil, errors.New("the first argument is the agent's URL, such as https://agent.example.com; a password goes into --header")
	}
	source, err := cardSource(cmd, location)
	if err != nil {
		return nil, err
	}
	if f.certificate != "" {
		pair, err := tls.LoadX509KeyPair(f.certificate, cmp.Or(f.privateKey, f.certificate))
		if err != nil {
			return nil, fmt.Errorf("--cert: %w", err)
		}
		fetch.Default.Transport().TLSClientConfig.Certificates = []tls.Certificate{pair}
	}
	document, err := source.Read(cmd.Context())
	if err != nil {
		return nil, err
	}
	document, verdict, err := f.verify(cmd.Context(), document, location)
	if err != nil {
		return nil, err
	}

	a := &remoteAgent{header: source.Header, query: given.RawQuery, transport: fetch.Default.Transport().Clone()}
	a.Next = a.carry
	a.card, err = agentcard.Read(document)
	if err != nil {
		return nil, err
	}
	a.card.StateRequirements()
	chosen, err := f.chooseInterface(a.card, given)
	if err != nil {
		return nil, err
	}
	a.endpoint = chosen.Endpoint
	// Where 0.3 has bytes in protobuf, the SDKs of Python put their base64, and on gRPC so does that of Go.
	if chosen.Version == protocol.V03 && chosen.Binding != protocol.JSONRPC {
		isChosen := cmd.Flags().Changed("base64-twice")
		a.endpoint.Base64Twice = f.base64Twice || !isChosen && chosen.Binding == protocol.GRPC
		if !isChosen && (f.files != nil || f.output != "") {
			line(o.err, "Agents differ in how they encode files by %s 0.3. If a file arrives garbled, add --base64-twice=%v.", chosen.Binding, !a.endpoint.Base64Twice)
		}
	}
	a.origin, err = f.originOf(chosen, given, len(a.header) > 0 || a.query != "" || f.certificate != "")
	if err != nil {
		return nil, err
	}
	if chosen.Binding == protocol.GRPC {
		a.header = a.header.Clone()
		a.header["Content-Type"], a.header["Te"] = []string{"application/grpc"}, []string{"trailers"}
		a.transport.Protocols = new(http.Protocols)
		a.transport.Protocols.SetHTTP2(true)
		a.transport.Protocols.SetUnencryptedHTTP2(true)
	}
	line(o.err, "%.100s at %s, by %s %s. %s", a.card.GetName(), a.origin, chosen.Binding, chosen.Version, verdict)
	if f.via == "" && chosen.Binding != protocol.GRPC && !chosen.IsAt(a.origin) {
		line(o.err, "The card names %s instead. To call that, add --via %[1]s", chosen.Origin)
	}
	return a, nil
}

// verify returns what may be used of a card, and a sentence that says why.
func (f *sendFlags) verify(ctx context.Context, document []byte, location string) (_ []byte, verdict string, _ error) {
	if f.noVerify {
		return document, "Its card is not verified.", nil
	}
	verified, err := agentcard.Verify(document, keyFinder(ctx, location, f.jwks))
	switch {
	case errors.Is(err, agentcard.ErrUnsigned) && f.jwks == "":
		return document, "Its card is not signed.", nil
	case err != nil && !errors.Is(err, agentcard.ErrOnly03Signed): // verified.Card then holds only the signed fields
		return nil, "", fmt.Errorf("nothing is sent, as the card cannot be verified: %w; to use the card regardless, add --no-verify", err)
	}
	return verified.Card, fmt.Sprintf("Its card is verified with the key %.100s.", verified.KeyID), nil
}

// chooseInterface takes the card's first, but prefers one at the given address, and any other to gRPC.
func (f *sendFlags) chooseInterface(card *agentcard.Card, given *url.URL) (agentcard.Interface, error) {
	usable := slices.DeleteFunc(card.Interfaces(), func(i agentcard.Interface) bool { return i.Validate() != nil })
	if len(usable) == 0 {
		return agentcard.Interface{}, errors.New("the card has no interface that can be called; `caddy a2a check` says why")
	}
	var tenants []string
	for _, i := range usable {
		if !slices.Contains(tenants, i.Tenant) {
			tenants = append(tenants, i.Tenant)
		}
	}
	if f.tenant == "" && len(tenants) == 1 {
		f.tenant = tenants[0]
	}
	usable = slices.DeleteFunc(usable, func(i agentcard.Interface) bool { return i.Tenant != f.tenant })
	if len(usable) == 0 {
		return agentcard.Interface{}, fmt.Errorf("choose one of the card's tenants with --tenant: %.100q", tenants)
	}
	drawbacks := func(i agentcard.Interface) (n int) {
		if i.Binding == protocol.GRPC {
			n += 4
		}
		if !i.IsAt(given) {
			n += 2
		}
		if i.Binding == protocol.REST && i.Version == protocol.V03 { // on which the SDKs do not agree
			n++
		}
		return n
	}
	return slices.MinFunc(usable, func(a, b agentcard.Interface) int { return drawbacks(a) - drawbacks(b) }), nil
}

// originOf returns where to call an interface. A card cannot lead a message into a private network or away
// from TLS, nor the user's credentials to another host.
func (f *sendFlags) originOf(i agentcard.Interface, given *url.URL, hasCredentials bool) (*url.URL, error) {
	if f.via != "" {
		via, err := url.Parse(f.via)
		if err != nil || !fetch.IsURL(f.via) || via.Host == "" || via.User != nil || strings.Trim(via.Path, "/") != "" || via.RawQuery != "" {
			return nil, errors.New("--via takes a scheme and a host, such as https://api.example.com")
		}
		return &url.URL{Scheme: via.Scheme, Host: via.Host}, nil
	}
	named := &url.URL{Scheme: cmp.Or(i.Origin.Scheme, given.Scheme), Host: i.Origin.Host}
	// Many cards name the address at which their agent listens, such as 0.0.0.0, and not that at which it is reached.
	isOwnAddress := address.PrivateHost(named.Hostname())
	isSameHost := strings.EqualFold(named.Hostname(), given.Hostname())
	switch {
	case i.Binding == protocol.GRPC && isOwnAddress && named.Port() != "":
		return &url.URL{Scheme: given.Scheme, Host: net.JoinHostPort(given.Hostname(), named.Port())}, nil
	case isSameHost && named.Scheme == "https" && given.Scheme == "http":
		return named, nil
	case isOwnAddress || isSameHost && named.Scheme != given.Scheme:
		return &url.URL{Scheme: given.Scheme, Host: given.Host}, nil
	case isSameHost || !hasCredentials && (named.Scheme == "https" || given.Scheme == "http"):
		return named, nil
	}
	return nil, fmt.Errorf("nothing is sent, as the card has its calls go to %s; to send there, with any credentials that you gave, add --via %[1]s, or for the card's own address --via %s://%s", named, given.Scheme, given.Host)
}

// request returns the request from which those of a call are derived, and a task for its answer.
func (a *remoteAgent) request(ctx context.Context, call *protocol.Call) (*upstream.Request, *answer.Task) {
	call.Binding, call.Version, call.Endpoint = a.endpoint.Binding, a.endpoint.Version, a.endpoint
	r := (&http.Request{URL: &url.URL{Scheme: a.origin.Scheme, Host: a.origin.Host, RawQuery: a.query}, Header: a.header, Host: a.header.Get("Host")}).WithContext(ctx)
	_ = call.ReadHeader(r) // Past its limit on extensions, the first ones are sent.
	memory := buffer.NewBudget(8*maxReceived-1, maxReceived).Account("")
	held := memory.Reservation(buffer.Response)
	return &upstream.Request{Call: call, HTTP: r, Memory: &memory, MaxMessage: maxReceived}, answer.NewTask(&held, maxReceived)
}

// carry is an [upstream.Next]. It follows no redirect.
func (a *remoteAgent) carry(w http.ResponseWriter, r *http.Request) error {
	a.status, a.requestID = 0, ""
	response, err := a.transport.RoundTrip(r)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	a.status, a.requestID = response.StatusCode, response.Header.Get("X-Request-Id")
	maps.Copy(w.Header(), response.Header)
	w.WriteHeader(response.StatusCode)
	if _, err := io.Copy(w, response.Body); err != nil {
		panic(http.ErrAbortHandler)
	}
	for name, values := range response.Trailer {
		w.Header()[http.TrailerPrefix+name] = values
	}
	return nil
}

func (a *remoteAgent) hasForbidden() bool { return a.status == http.StatusForbidden }
