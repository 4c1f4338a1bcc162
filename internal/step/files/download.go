package files

import (
	"fmt"
	"maps"
	"mime"
	"net/http"
	"sync/atomic"

	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file fetches the file behind a link. Anyone may hold a link, and a file may be anyone's work, so only
// the header fields that a download needs pass in either direction.

var (
	requestFields = []string{
		"Accept", "If-Match", "If-Modified-Since", "If-None-Match", "If-Range", "If-Unmodified-Since", "Range", "User-Agent",
		"Traceparent", "Tracestate", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Request-Id", // as for any call
	}
	responseFields = []string{"Accept-Ranges", "Content-Encoding", "Content-Length", "Content-Range", "Content-Type", "Etag", "Last-Modified"}
)

// protectiveFields keep a file from running in a browser, and out of all caches.
var protectiveFields = http.Header{
	"Cache-Control":           {"private, no-store"},
	"Content-Security-Policy": {"sandbox; default-src 'none'"},
	"Referrer-Policy":         {"no-referrer"},
	"X-Content-Type-Options":  {"nosniff"},
}

func copyFields(to, from http.Header, names []string) {
	for _, name := range names {
		if values := from[name]; values != nil {
			to[name] = values
		}
	}
}

// Request returns the request to the agent for a client's.
func (l *Link) Request(client *http.Request) *http.Request {
	r := client.WithContext(client.Context())
	r.URL, r.Header, r.Trailer = l.Target(), http.Header{"Accept-Encoding": {"identity"}}, nil
	copyFields(r.Header, client.Header, requestFields)
	return r
}

// Download gives a receiver the file as it arrives.
func (l *Link) Download(agent upstream.Upstream, request *upstream.Request, to upstream.Receiver) *protocol.Error {
	d := &download{link: l, request: request, to: to, header: http.Header{}}
	if err := agent.Do(request, d); d.refusal == nil {
		return err
	}
	return d.refusal
}

type download struct {
	link    *Link
	request *upstream.Request
	to      upstream.Receiver
	header  http.Header
	// refusal takes the place of a response that is no file.
	refusal *protocol.Error
	// isFile says that the body goes on to the client.
	isFile atomic.Bool
}

func (d *download) Header() http.Header { return d.header }

func (d *download) Begin(head upstream.Head) {
	switch route := d.request.Route; head.Status {
	case http.StatusOK, http.StatusPartialContent:
		d.passHeader(responseFields)
		d.to.Begin(upstream.Head{Status: head.Status})
		d.isFile.Store(true)
	case http.StatusNotModified, http.StatusPreconditionFailed, http.StatusRequestedRangeNotSatisfiable:
		d.passHeader([]string{"Content-Range", "Etag"})
		d.to.Begin(upstream.Head{Status: head.Status})
	case http.StatusNotFound, http.StatusGone:
		d.refusal = &protocol.Error{Reason: protocol.TaskNotFound, Message: "the agent does not have this file", FromAgent: true}
		if route.Diverted() && route.HomeListed() {
			d.refusal = protocol.Unavailablef(fmt.Errorf("the replica %s is down", route.Home.Address), "the part of the agent that has this file is not available")
		}
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		d.refusal = upstream.Refusal(head.Status, http.Header{"Retry-After": d.header["Retry-After"]}, "the agent cannot serve this file right now")
	case upstream.StatusClientLeft:
		d.to.Begin(upstream.Head{Status: head.Status})
	default:
		d.refusal = protocol.Errorf(protocol.AgentUnavailable, "the agent has not served this file").Because(fmt.Errorf("HTTP status %d; redirects are not followed", head.Status))
	}
}

func (d *download) passHeader(names []string) {
	h := d.to.Header()
	h.Set("Content-Type", "application/octet-stream") // or net/http would guess one
	copyFields(h, d.header, names)
	maps.Copy(h, protectiveFields.Clone())
	name := d.link.name()
	if _, given, err := mime.ParseMediaType(d.header.Get("Content-Disposition")); err == nil && !isUnsafeSegment(given["filename"]) {
		name = given["filename"]
	}
	h.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
}

func (d *download) Receive(reply upstream.Reply) *protocol.Error {
	if !d.isFile.Load() {
		return d.refusal
	}
	return d.to.Receive(upstream.Reply{Wire: reply.Wire, Partial: true})
}

func (d *download) Flush() {
	if d.isFile.Load() {
		d.to.Flush()
	}
}
