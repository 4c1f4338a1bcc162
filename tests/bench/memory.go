//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/proto"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
)

const (
	memoryTitle = "Memory"
	// maxBufferedMiB is the default, which these gateways keep.
	maxBufferedMiB = 256
	greedLasts     = 15 * time.Second
	greedyKey      = "greedy-key-0123456789"
	bothKeys       = "api_key callers {\nkey greedy " + greedyKey + " use\nkey other " + apiKey + " use\n}"
)

// greed is a way to use memory. Each connection does it again and again, or once.
type greed struct {
	name        string
	connections int
	// use makes one call, and returns when that has ended or ctx has.
	use  func(ctx context.Context, url string)
	once bool
	// options are the gateway's beside `bridge`, and descriptors is its limit on open files, or 0.
	options     string
	descriptors int
	// tasks is how many the caller makes first.
	tasks int
}

func greeds() []greed {
	claim := "POST /rpc HTTP/1.1\r\n%sContent-Length: 16777216\r\n\r\n" + strings.Repeat(" ", 32<<10)
	data := message(`{"data":[` + strings.Repeat(`{"":0},`, 15<<20/7) + `0]}`)
	longKey := `{"` + strings.Repeat("~", 15<<20) + `": x}`
	file := string(wire.Frame(must(proto.Marshal(&a2apb.SendMessageRequest{
		Message: &a2apb.Message{MessageId: "m", Parts: []*a2apb.Part{{MediaType: "application/pdf", Content: &a2apb.Part_Raw{Raw: make([]byte, 15<<20)}}}},
	}))))
	unread := fmt.Sprintf("POST /rpc/message:stream?flood HTTP/1.1\r\n%%sContent-Length: %d\r\n\r\n%s", len(prose(900)), prose(900))
	return []greed{
		{name: "Bodies that claim 16 MiB and send 32 KiB", connections: 128, use: func(ctx context.Context, url string) { hold(ctx, url, claim) }},
		{name: "Translated sends with 15 MiB of `[{\"\":0},…]`", connections: 4, use: func(ctx context.Context, url string) {
			post(ctx, client, url+"/rpc/message:send", "application/json", data)
		}},
		{name: "Malformed bodies with a 15 MiB key", connections: 4, use: func(ctx context.Context, url string) {
			post(ctx, client, url+"/rpc/message:send", "application/json", longKey)
		}},
		{name: "Translated gRPC sends with a 15 MiB file", connections: 4, use: func(ctx context.Context, url string) {
			post(ctx, h2cClient, url+"/lf.a2a.v1.A2AService/SendMessage", "application/grpc", file)
		}},
		{name: "Translated streams with 8 MiB events that nobody reads", connections: 30, use: func(ctx context.Context, url string) { hold(ctx, url, unread) }},
		{name: "Lists of sixty tasks of 15 MiB, with isolation", connections: 4, options: "isolate_tasks", tasks: 60, use: func(ctx context.Context, url string) {
			post(ctx, client, url+"/rpc?huge", "application/json", rpc("ListTasks", `{"pageSize":60,"includeArtifacts":true}`))
		}},
	}
}

var h2cClient = func() *http.Client {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	return &http.Client{Transport: transport}
}()

func headersFor(key, mediaType string) []string {
	return []string{"Content-Type: " + mediaType, "A2A-Version: 1.0", "A2A-Extensions: " + extension, "X-API-Key: " + key}
}

// writeRequest writes a request, with %s for the usual headers, on a connection of its own.
func writeRequest(url, request string) net.Conn {
	address := strings.TrimPrefix(url, "http://")
	conn := must(net.Dial("tcp", address))
	_, _ = fmt.Fprintf(conn, request, strings.Join(append(headersFor(greedyKey, "application/json"), "Host: "+address), "\r\n")+"\r\n") // it may be refused half-way
	return conn
}

// hold writes a request, and then reads nothing.
func hold(ctx context.Context, url, request string) {
	conn := writeRequest(url, request)
	defer conn.Close()
	<-ctx.Done()
}

// post ignores the outcome, as most of the greedy caller's calls are refused.
func post(ctx context.Context, client *http.Client, url, mediaType, body string) {
	if response, err := client.Do(call{url, body, headersFor(greedyKey, mediaType)}.request(ctx)); err == nil {
		_, _ = io.Copy(io.Discard, response.Body)
		check(response.Body.Close())
	}
}

// measureMemory prints the peak of a new gateway under each greed, and how the
// calls of a second caller fare meanwhile.
func (r *rig) measureMemory(rows *regexp.Regexp) {
	fmt.Printf("\n### %s\n\n| | Connections | Peak MiB | Against `max_buffered` | Its calls that reach the agent | A second caller's calls that succeed |\n|---|--:|--:|--:|--:|--:|\n", memoryTitle)
	for _, g := range append(greeds(), crowds()...) {
		if rows.MatchString(g.name) {
			r.measureGreed(g, g.connections)
			r.measureGreed(g, 10*g.connections)
		}
	}
	if rows.MatchString(reloadsName) {
		r.measureReloads(20)
		r.measureReloads(200)
	}
}

func (r *rig) measureGreed(g greed, connections int) {
	p := r.start(row{name: g.name, caddy: r.gateway(bothKeys, "bridge\n"+g.options), h2c: true})
	defer p.stop()
	if g.descriptors > 0 {
		check(exec.Command("prlimit", "--pid", strconv.Itoa(p.Process.Pid), "--nofile="+strconv.Itoa(g.descriptors)).Run())
	}
	for range g.tasks {
		post(context.Background(), client, p.url+"/rpc?new", "application/json", rpc("SendMessage", prose(900)))
	}
	ctx, cancel := context.WithTimeout(context.Background(), greedLasts)
	defer cancel()
	before := r.backend.calls.Load()
	var all sync.WaitGroup
	for range connections {
		all.Go(func() {
			for again := true; again; again = ctx.Err() == nil && !g.once {
				g.use(ctx, p.url)
			}
		})
	}
	succeeded, calls := ordinaryCalls(ctx, p.url)
	all.Wait()
	printMemoryRow(g.name, connections, p, r.backend.calls.Load()-before-int64(calls), succeeded, calls)
}

func printMemoryRow(name string, connections int, p proxy, reached int64, succeeded, calls int) {
	fmt.Printf("| %s | %d | %.0f | %.2f | %d | %d of %d |\n", name, connections, p.peakMiB(), p.peakMiB()/maxBufferedMiB, reached, succeeded, calls)
}

// ordinaryCalls makes translated sends until ctx ends: in turn one of 1 KiB, and
// one of 4 MiB with a response as large.
func ordinaryCalls(ctx context.Context, url string) (succeeded, calls int) {
	headers := headersFor(apiKey, "application/json")
	turns := []call{{url + "/rpc/message:send", prose(900), headers}, {url + "/rpc/message:send?large", file(4 << 20), headers}}
	for ; ctx.Err() == nil; calls++ {
		if body, status, _ := turns[calls%len(turns)].send(); strings.Contains(body, "COMPLETED") {
			succeeded++
		} else {
			log.Printf("the second caller got %d %.200s", status, body)
		}
	}
	return succeeded, calls
}
