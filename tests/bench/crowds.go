//go:build linux

package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// This file holds the greeds that take many small calls, and not a few large ones.

func crowds() []greed {
	slow := fmt.Sprintf("POST /rpc/message:send?slow HTTP/1.1\r\n%%sContent-Length: %d\r\n\r\n%s", len(prose(900)), prose(900))
	// The benchmark has only so many ports and descriptors itself.
	sockets := make(chan struct{}, 4500)
	return []greed{
		{
			name: "Over its rate limit, 250 HTTP/2 requests on each that send 30,000 of 32,000 bytes", connections: 200, once: true,
			options: "rate_limit 1 1h {\ncaller callers greedy\n}", tasks: 1, use: holdOverHTTP2,
		},
		{
			name: "Blocking sends to an agent that never answers, with `max_streams 2` and 4,096 descriptors", connections: 4500, once: true,
			options: "max_streams 2\nisolate_tasks", descriptors: 4096, use: func(ctx context.Context, url string) {
				sockets <- struct{}{}
				defer func() { <-sockets }()
				conn := writeRequest(url, slow)
				defer conn.Close()
				defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
				_, _ = io.Copy(io.Discard, conn) // until it is refused
			},
		},
		{
			name: "Sends with fresh context ids of 1,024 bytes, with `max_tasks 10000`", connections: 32,
			options: "isolate_tasks {\nmax_tasks 10000\n}", use: func(ctx context.Context, url string) {
				send := strings.Replace(prose(900), `"role"`, `"contextId":"`+rand.Text()+strings.Repeat("x", 1024-len(rand.Text()))+`","role"`, 1)
				post(ctx, client, url+"/rpc?echo", "application/json", rpc("SendMessage", send))
			},
		},
	}
}

// holdOverHTTP2 begins as many requests as one connection may have, and ends none.
func holdOverHTTP2(ctx context.Context, url string) {
	const requests, claimed, frameSize, frames = 250, "32000", 15_000, 2
	address := strings.TrimPrefix(url, "http://")
	conn := must(net.Dial("tcp", address))
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	framer := http2.NewFramer(conn, conn)
	var window atomic.Int64
	window.Store(65_535)
	go func() {
		for frame, err := framer.ReadFrame(); err == nil; frame, err = framer.ReadFrame() {
			if update, ok := frame.(*http2.WindowUpdateFrame); ok && update.StreamID == 0 {
				window.Add(int64(update.Increment))
			}
		}
	}()

	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	fields := append([]string{":method: POST", ":scheme: http", ":path: /rpc", ":authority: " + address, "content-length: " + claimed}, headersFor(greedyKey, "application/json")...)
	_, err := io.WriteString(conn, http2.ClientPreface)
	if err == nil {
		err = errors.Join(framer.WriteSettings(), framer.WriteSettingsAck())
	}
	for id := uint32(1); id < 2*requests && err == nil; id += 2 {
		block.Reset()
		for _, field := range fields {
			name, value, _ := strings.Cut(field, ": ")
			check(encoder.WriteField(hpack.HeaderField{Name: strings.ToLower(name), Value: value}))
		}
		for window.Load() < frames*frameSize && ctx.Err() == nil {
			time.Sleep(20 * time.Millisecond)
		}
		window.Add(-frames * frameSize)
		err = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: block.Bytes(), EndHeaders: true})
		for range frames {
			err = errors.Join(err, framer.WriteData(id, false, padding[:frameSize]))
		}
	}
	<-ctx.Done()
}

var padding = bytes.Repeat([]byte(" "), 16<<10)

const reloadsName = "One open stream at each reload, with 100,000 keys"

// measureReloads prints a row for a caller that opens a stream before each reload, while one of many keys changes.
func (r *rig) measureReloads(reloads int) {
	var keys strings.Builder
	for i := range 100_000 {
		fmt.Fprintf(&keys, "caller-%d sha256:%x use\n", i, sha256.Sum256(fmt.Append(nil, i)))
	}
	write("keys", keys.String())
	p := r.start(row{name: reloadsName, caddy: r.gateway(strings.Replace(bothKeys, "}", "keys_file keys\n}", 1), "bridge\nisolate_tasks")})
	defer p.stop()
	r.backend.next.Store(new(make(chan struct{})))
	before, succeeded, calls := r.backend.calls.Load(), 0, 0
	for i := range reloads {
		stream := call{p.url + "/rpc?stream", rpc("SendStreamingMessage", prose(900)), headersFor(greedyKey, "application/json")}.open()
		defer stream.Body.Close()
		write("keys", fmt.Sprintf("%snewcomer newcomer-key-%06d use\n", keys.String(), i))
		config := string(must(os.ReadFile("config")))
		if body, status, _ := (call{"http://" + p.admin + "/load", config, []string{"Content-Type: text/caddyfile", "Cache-Control: must-revalidate", "Connection: close"}}).send(); status != http.StatusOK || stream.StatusCode != http.StatusOK {
			log.Panicf("the stream got %s, and the reload %s", stream.Status, body)
		}
		// The old server takes a moment to close its socket and its idle connections.
		time.Sleep(100 * time.Millisecond)
		client.CloseIdleConnections()
		ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
		good, all := ordinaryCalls(ctx, p.url)
		cancel()
		succeeded, calls = succeeded+good, calls+all
	}
	printMemoryRow(reloadsName, reloads, p, r.backend.calls.Load()-before-int64(calls), succeeded, calls)
}
