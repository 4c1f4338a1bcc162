//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"
)

// This file measures the first page of a list, with the real binary and on both stores.

const (
	listsTitle = "Lists"
	// slowAgent is how long the agent takes for each task in the rows that say so.
	slowAgent = 20 * time.Millisecond
)

// taskIn returns a task whose id begins with its state.
func taskIn(id string) string {
	state, _, _ := strings.Cut(id, "-")
	return strings.Replace(task(id), "TASK_STATE_COMPLETED", "TASK_STATE_"+state, 1)
}

// getListed answers GetTask for a task from taskIn.
func getListed(w http.ResponseWriter, r *http.Request) {
	var get struct{ Params struct{ ID string } }
	_ = json.NewDecoder(r.Body).Decode(&get) // a request that was cancelled needs no answer
	if r.URL.Query().Get("listed") == "slowly" {
		time.Sleep(slowAgent)
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, answer(taskIn(get.Params.ID)))
}

// lister is a caller with some tasks.
type lister struct {
	name, state string
	tasks       int
}

func (l lister) call(url, method, params string) call {
	return call{url, rpc(method, params), headersFor(l.name+"-key-0123456789", "application/json")}
}

func (l lister) makeTasks(url string) {
	const senders = 50
	var all sync.WaitGroup
	for range senders {
		all.Go(func() {
			for range l.tasks / senders {
				l.call(url+"/rpc?make="+l.state, "SendMessage", prose(900)).send()
			}
		})
	}
	all.Wait()
}

// list returns the milliseconds that a first page takes.
func (l lister) list(url, pace string) float64 {
	started := time.Now()
	page, _, _ := l.call(url+"/rpc?listed="+pace, "ListTasks", "{}").send()
	took := time.Since(started)
	if strings.Count(page, "TASK_STATE_"+l.state) != 50 || !strings.Contains(page, fmt.Sprintf(`"totalSize":%d}`, l.tasks)) || strings.Contains(page, "incomplete") {
		log.Fatalf("%s got %.300s", l.name, page)
	}
	return took.Seconds() * 1000
}

// startRedis returns the URL of a server on the load's core.
func startRedis() (url string, stop func()) {
	address := freeAddress()
	cmd := exec.Command("redis-server", "--bind", "127.0.0.1", "--port", address[strings.IndexByte(address, ':')+1:], "--save", "")
	cmd.SysProcAttr, cmd.Stderr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}, os.Stderr
	check(cmd.Start())
	time.Sleep(time.Second)
	return "redis://" + address, proxy{Cmd: cmd}.stop
}

func (r *rig) measureLists() {
	few, many := lister{"few", "COMPLETED", 500}, lister{"many", "COMPLETED", 50_000}
	waiting, running := lister{"waiting", "INPUT_REQUIRED", 1000}, lister{"running", "WORKING", 1000}
	redis, stopRedis := startRedis()
	defer stopRedis()
	fmt.Printf("\n### %s\n\n| Store | ms with 500 finished | ms with 50,000 finished | Ratio | ms with 1,000 waiting, slow agent | ms with 1,000 running, slow agent | "+
		"Another caller's ms, alone | and beside 200 lists at once |\n|---|--:|--:|--:|--:|--:|--:|--:|\n", listsTitle)
	for _, store := range [][2]string{{"Embedded", ""}, {"Redis", "store " + redis}} {
		keys := ""
		for _, l := range []lister{few, many, waiting, running} {
			keys += "key " + l.name + " " + l.name + "-key-0123456789 use\n"
		}
		p := r.start(row{name: listsTitle, caddy: r.gateway("api_key callers {\n"+keys+"}", "isolate_tasks\n"+store[1])})
		for _, l := range []lister{few, many, waiting, running} {
			l.makeTasks(p.url)
		}
		var withFew, withMany, withWaiting, withRunning []float64
		for range 200 {
			withFew, withMany = append(withFew, few.list(p.url, "")), append(withMany, many.list(p.url, ""))
		}
		for range 5 {
			withWaiting, withRunning = append(withWaiting, waiting.list(p.url, "slowly")), append(withRunning, running.list(p.url, "slowly"))
		}
		alone, beside := sendsBeside(p.url, few, many, 0), sendsBeside(p.url, few, many, 200)
		median := func(values []float64) float64 { return quantile(values, .5) }
		fmt.Printf("| %s | %.1f | %.1f | %.2f | %.0f | %.0f | %.1f | %.0f |\n", store[0], median(withFew), median(withMany), median(withMany)/median(withFew),
			median(withWaiting), median(withRunning), median(alone), median(beside))
		p.stop()
	}
}

// sendsBeside returns the milliseconds of each of one caller's sends, while another has some lists under way.
func sendsBeside(url string, sender, other lister, lists int) (took []float64) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	var all sync.WaitGroup
	defer all.Wait()
	for range lists {
		all.Go(func() {
			for ctx.Err() == nil {
				other.call(url+"/rpc?listed", "ListTasks", "{}").send()
			}
		})
	}
	for ctx.Err() == nil {
		started := time.Now()
		sender.call(url+"/rpc?make=COMPLETED", "SendMessage", prose(900)).send()
		took = append(took, time.Since(started).Seconds()*1000)
	}
	return took
}
