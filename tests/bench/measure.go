//go:build linux

package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

var client = &http.Client{Timeout: 2 * time.Minute, Transport: &http.Transport{DisableCompression: true}}

// call is a request, for wrk or for this process to send.
type call struct {
	url, body string
	headers   []string
}

func (c call) request(ctx context.Context) *http.Request {
	method := http.MethodPost
	if c.body == "" {
		method = http.MethodGet
	}
	request := must(http.NewRequestWithContext(ctx, method, c.url, strings.NewReader(c.body)))
	for _, header := range c.headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	return request
}

func (c call) open() *http.Response { return must(client.Do(c.request(context.Background()))) }

func (c call) send() (body string, status int, etag string) {
	response := c.open()
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body))), response.StatusCode, response.Header.Get("Etag")
}

func (r *rig) fetchCard(gateway row) string {
	p := r.start(gateway)
	defer p.stop()
	card, _, _ := call{url: p.url + cardPath}.send()
	return card
}

// prepare starts a row's proxy, and returns the call to measure.
func (r *rig) prepare(t table, row row) (proxy, call) {
	p := r.start(row)
	c := call{url: p.url + cmp.Or(row.path, t.path), body: cmp.Or(row.body, t.body)}
	if c.body != "" {
		c.headers = []string{"Content-Type: application/json", "A2A-Version: 1.0", "A2A-Extensions: " + extension, cmp.Or(row.credential, "Authorization: Bearer "+r.token)}
		call{p.url + "/rpc", rpc("SendMessage", prose(900)), c.headers}.send() // makes the fixed task the caller's
		c.headers = append(c.headers, row.headers...)
	} else if t.conditional {
		_, _, etag := c.send()
		c.headers = []string{"If-None-Match: " + cmp.Or(etag, `"none"`)}
	}
	return p, c
}

// success matches a completed task in A2A's form and in MCP's, and a signed card.
var success = regexp.MustCompile(`COMPLETED|"state":"completed"|signatures`)

func (r *rig) measureLoad(t table, rounds int) [][]sample {
	proxies, calls := make([]proxy, len(t.rows)), make([]call, len(t.rows))
	for i, row := range t.rows {
		proxies[i], calls[i] = r.prepare(t, row)
		defer proxies[i].stop()
		// A refusal is quick, and in JSON-RPC has status 200, so it must not be counted.
		body, status, _ := calls[i].send()
		if t.conditional && status != http.StatusNotModified || !t.conditional && !success.MatchString(body) {
			log.Panicf("%s, %s: got %d %s", t.title, row.name, status, body)
		}
		r.load(calls[i], t.connections, time.Second, row.newTokens) // warms up
	}
	defer func() {
		for i, row := range t.rows {
			r.profile(t, row, proxies[i], calls[i])
		}
	}()
	return t.interleave(rounds, func(i int) sample {
		reached, allocations, cpu := r.backend.calls.Load(), proxies[i].allocations(), proxies[i].cpuMicros()
		// A turn must hold far more requests than it leaves unfinished.
		length := r.length * time.Duration(1+len(t.body)/(4<<20))
		requests, s := r.load(calls[i], t.connections, length, t.rows[i].newTokens)
		if t.body != "" && float64(r.backend.calls.Load()-reached) < requests {
			log.Panicf("%s, %s: not every request reached the agent", t.title, t.rows[i].name)
		}
		s.cpuMicros, s.peakMiB = (proxies[i].cpuMicros()-cpu)/requests, proxies[i].peakMiB()
		s.allocations = (proxies[i].allocations() - allocations) / requests
		return s
	})
}

// profileLength is how long a row is under load for its profile.
const profileLength = 10 * time.Second

var notInFileName = regexp.MustCompile(`[^A-Za-z0-9]+`)

// profile writes where a row of the gateway spends its processor time and its allocations, if that is wanted.
func (r *rig) profile(t table, row row, p proxy, c call) {
	if r.profiles == "" || !strings.HasPrefix(row.caddy, "a2a {") || row.newTokens {
		return
	}
	var all sync.WaitGroup
	for _, kind := range []string{"profile", "allocs"} {
		all.Go(func() {
			profile, _, _ := call{url: fmt.Sprintf("http://%s/debug/pprof/%s?seconds=%.0f", p.admin, kind, profileLength.Seconds())}.send()
			write(filepath.Join(r.profiles, notInFileName.ReplaceAllString(t.title+" "+row.name, "-")+"."+kind), profile)
		})
	}
	r.load(c, t.connections, profileLength, false)
	all.Wait()
}

// load runs wrk, and interrupts it, as it counts only in whole seconds.
func (r *rig) load(c call, connections int, length time.Duration, newTokens bool) (requests float64, _ sample) {
	write("body", c.body)
	args := []string{"-t1", "-c" + strconv.Itoa(connections), "-d1h", "-s", "load.lua"}
	for _, header := range c.headers {
		args = append(args, "-H", header)
	}
	args = append(args, c.url, "--", "body")
	if newTokens {
		const mostPerSecond = 15_000
		offered := min(len(r.unused), int(mostPerSecond*length.Seconds()))
		write("tokens", strings.Join(r.unused[:offered], "\n"))
		args = append(args, "tokens")
		defer func() {
			used := int(requests) + connections
			if used > offered {
				log.Panic("wrk ran out of new tokens")
			}
			r.unused = slices.Concat(r.unused[used:], r.unused[:used])
		}()
	}
	var printed strings.Builder
	wrk := exec.Command("wrk", args...)
	wrk.Stdout, wrk.Stderr, wrk.SysProcAttr = &printed, &printed, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(wrk.Start())
	time.Sleep(length)
	check(wrk.Process.Signal(os.Interrupt))
	check(wrk.Wait())
	output := printed.String()
	_, result, _ := strings.Cut(output, "result")
	var micros, p99, failures float64
	if _, err := fmt.Sscan(result, &requests, &micros, &p99, &failures); err != nil || failures > 0 {
		log.Panicf("wrk: %s", output)
	}
	return requests, sample{perSecond: requests / micros * 1e6, p99Millis: p99 / 1000}
}

// streamRounds is few: memory varies little, and each needs a new process.
const streamRounds = 3

func (r *rig) measureStreams(t table, rounds int) [][]sample {
	return t.interleave(rounds, func(i int) sample {
		p, c := r.prepare(t, t.rows[i])
		defer p.stop()
		return r.holdStreams(p, c, t.connections)
	})
}

// holdStreams opens streams, and reads two events of each while all stay open.
// An event that was held back would end the run at the client's timeout.
func (r *rig) holdStreams(p proxy, c call, count int) sample {
	const atOnce = 25
	next := make(chan struct{})
	r.backend.next.Store(&next)
	before := p.residentKiB()
	streams, bodies := make([]*bufio.Reader, count), make([]io.ReadCloser, count)
	defer func() {
		for _, body := range bodies {
			check(body.Close())
		}
	}()
	awaitEvent := func(stream *bufio.Reader) {
		for line := ""; !strings.Contains(line, "COMPLETED"); {
			line = must(stream.ReadString('\n'))
		}
	}
	var all sync.WaitGroup
	for worker := range atOnce {
		all.Go(func() {
			for i := worker; i < count; i += atOnce {
				bodies[i] = c.open().Body //nolint:bodyclose // closed above
				streams[i] = bufio.NewReader(bodies[i])
				awaitEvent(streams[i])
			}
		})
	}
	all.Wait()
	close(next)
	for _, stream := range streams {
		awaitEvent(stream)
	}
	return sample{streamKiB: (p.residentKiB() - before) / float64(count), peakMiB: p.peakMiB()}
}
