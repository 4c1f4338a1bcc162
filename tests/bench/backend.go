//go:build linux

package main

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
)

const fixedTask = "0195f3a2-7c1e-7d40-b6a1-5e0c9d3f8a27"

func answer(task string) string {
	return `{"jsonrpc":"2.0","id":"1","result":` + task + `}`
}

func task(id string) string {
	return `{"id":"` + id + `","contextId":"c-` + id + `","status":{"state":"TASK_STATE_COMPLETED"},` +
		`"artifacts":[{"artifactId":"a","parts":[{"text":"The ferry is on time."}]}]}`
}

func sent(id string) string { return answer(`{"task":` + task(id) + `}`) }

// backend is the agent, and the provider that publishes the tokens' key.
type backend struct {
	address string
	keys    []byte
	calls   atomic.Int64
	// callbacks has the URL of each task's push config.
	callbacks sync.Map
	// next is closed to have every open stream send its second event.
	next atomic.Pointer[chan struct{}]
}

func listen() net.Listener { return must(net.Listen("tcp", "127.0.0.1:0")) }

func startBackend(keys []byte) *backend {
	listener := listen()
	b := &backend{address: listener.Addr().String(), keys: keys}
	go func() { check((&http.Server{Handler: b, ReadHeaderTimeout: time.Minute}).Serve(listener)) }()
	return b
}

// inFixedContext gives the fixed task a context whose id is a UUID too.
var inFixedContext = strings.NewReplacer("c-"+fixedTask, "7d1b6c52-90aa-4f0e-8c3d-2b5e41f7a9c6").Replace

var fixedSent, fixedGot = inFixedContext(sent(fixedTask)), inFixedContext(answer(task(fixedTask)))

func padded(size int) string {
	return strings.Replace(fixedSent, "on time", strings.Repeat("x", size), 1)
}

var (
	largeSent  = sync.OnceValue(func() string { return padded(4 << 20) })
	largeEvent = sync.OnceValue(func() string { return "data: " + padded(8<<20) + "\n\n" })
)

var hugeText = sync.OnceValue(func() string { return strings.Repeat("x", 15<<20) })

// getHuge answers GetTask with an artifact of 15 MiB.
func getHuge(w http.ResponseWriter, r *http.Request) {
	var get struct{ Params struct{ ID string } }
	_ = json.NewDecoder(r.Body).Decode(&get) // a request that was cancelled needs no answer
	before, after, _ := strings.Cut(answer(task(get.Params.ID)), "on time")
	w.Header().Set("Content-Type", "application/json")
	for _, piece := range []string{before, hugeText(), after} {
		_, _ = io.WriteString(w, piece)
	}
}

// flood sends large events for as long as they are taken.
func flood(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "text/event-stream")
	for range 1000 {
		if _, err := io.WriteString(w, largeEvent()); err != nil {
			return
		}
	}
}

func (b *backend) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/keys" {
		_, _ = w.Write(b.keys)
		return
	}
	if r.URL.RawQuery == "huge" {
		b.calls.Add(1)
		getHuge(w, r)
		return
	}
	if strings.HasPrefix(r.URL.RawQuery, "pushed=") {
		b.takeConfig(w, r)
		return
	}
	if strings.HasPrefix(r.URL.RawQuery, "listed") {
		getListed(w, r)
		return
	}
	var send struct {
		Params struct{ Message struct{ ContextID string } }
	}
	if r.URL.RawQuery == "echo" {
		_ = json.NewDecoder(r.Body).Decode(&send) // a request that was cancelled needs no answer
	}
	_, _ = io.Copy(io.Discard, r.Body)
	n, body := b.calls.Add(1), fixedSent
	switch {
	case r.URL.RawQuery == "stream":
		b.stream(w, r, "data: "+sent(strconv.FormatInt(n, 10))+"\n\n")
		return
	case r.URL.Query().Has("flood"):
		flood(w)
		return
	case r.URL.Query().Has("large"):
		body = largeSent()
	case r.URL.RawQuery == "new":
		id := uuid.NewString() // as the SDKs make them
		body = strings.Replace(sent(id), "c-"+id, uuid.NewString(), 1)
	case r.URL.RawQuery == "echo":
		body = strings.Replace(sent(strconv.FormatInt(n, 10)), "c-"+strconv.FormatInt(n, 10), send.Params.Message.ContextID, 1)
	case r.URL.RawQuery == "slow":
		<-r.Context().Done()
	case strings.HasPrefix(r.URL.RawQuery, "make="):
		body = answer(`{"task":` + taskIn(r.URL.Query().Get("make")+"-"+strconv.FormatInt(n, 10)) + `}`)
	case r.ContentLength < 200: // only GetTask is so short
		body = fixedGot
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, body)
}

func (b *backend) stream(w http.ResponseWriter, r *http.Request, event string) {
	w.Header().Set("Content-Type", "text/event-stream")
	for _, pause := range []<-chan struct{}{*b.next.Load(), r.Context().Done()} {
		_, _ = io.WriteString(w, event)
		_ = http.NewResponseController(w).Flush()
		<-pause
	}
}
