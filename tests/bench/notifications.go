//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// This file measures the relay of push notifications, with the real binary and on both stores.

const (
	notificationsTitle = "Notifications"
	// busyTasks is how many tasks the agent posts for at once, and deadEndpoints how many webhooks never answer.
	busyTasks, deadEndpoints = 64, 100
	notificationRounds       = 5
)

// takeConfig answers a send with the task that its query names, and keeps its callback.
func (b *backend) takeConfig(w http.ResponseWriter, r *http.Request) {
	var send struct {
		Params struct {
			Configuration struct{ TaskPushNotificationConfig struct{ URL string } }
		}
	}
	check(json.NewDecoder(r.Body).Decode(&send))
	id := r.URL.Query().Get("pushed")
	b.callbacks.Store(id, send.Params.Configuration.TaskPushNotificationConfig.URL)
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, answer(`{"task":`+taskIn(id)+`}`))
}

// notified is a task with a push config.
type notified struct{ id, callback string }

var taskCount atomic.Int64

func (r *rig) newNotified(gateway, webhook string) notified {
	id := "WORKING-" + strconv.FormatInt(taskCount.Add(1), 10)
	params := strings.TrimSuffix(prose(100), "}") + `,"configuration":{"taskPushNotificationConfig":{"url":"` + webhook + `","token":"a-token"}}}`
	body, _, _ := lister{name: "partner"}.call(gateway+"/rpc?pushed="+id, "SendMessage", params).send()
	callback, _ := r.backend.callbacks.Load(id)
	if callback == nil {
		log.Fatalf("a send got %.300s", body)
	}
	return notified{id, callback.(string)}
}

var progress = strings.Repeat("The ferry is on its way. ", 32)

// notify posts an update of about 1 KiB.
func (n notified) notify() {
	update := `{"statusUpdate":{"taskId":"` + n.id + `","contextId":"c-` + n.id + `","status":{"state":"TASK_STATE_WORKING",` +
		`"message":{"messageId":"m","role":"ROLE_AGENT","parts":[{"text":"` + progress + `"}]}}}}`
	if body, status, _ := (call{n.callback, update, []string{"Content-Type: application/json"}}).send(); status != http.StatusOK {
		log.Fatalf("a callback got %d %.300s", status, body)
	}
}

// serve returns the URL of a webhook.
func serve(handle http.HandlerFunc) (url string, stop func()) {
	listener := listen()
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		handle(w, r)
	})}
	go func() { _ = server.Serve(listener) }() // until it is closed
	return "http://" + listener.Addr().String(), func() { check(server.Close()) }
}

// healthy is a webhook that takes every notification, with the tasks that it gets them for.
type healthy struct {
	tasks   []notified
	arrived chan struct{}
}

// rate returns the deliveries a second, and the gateway's processor time for each. The time runs until
// the last notification has arrived.
func (h healthy) rate(p proxy) (perSecond, cpuMicros float64) {
	const each = 50
	started, cpu := time.Now(), p.cpuMicros()
	var all sync.WaitGroup
	for _, task := range h.tasks {
		all.Go(func() {
			for range each {
				task.notify()
			}
		})
	}
	count := each * len(h.tasks)
	for range count {
		<-h.arrived
	}
	all.Wait()
	return float64(count) / time.Since(started).Seconds(), (p.cpuMicros() - cpu) / float64(count)
}

// delays returns the milliseconds from the agent's post to the delivery, for one notification at a time.
func (h healthy) delays() (took []float64) {
	for _, task := range h.tasks {
		time.Sleep(10 * time.Millisecond)
		started := time.Now()
		task.notify()
		<-h.arrived
		took = append(took, time.Since(started).Seconds()*1000)
	}
	return took
}

func (r *rig) measureNotifications() {
	redis, stopRedis := startRedis()
	defer stopRedis()
	fmt.Printf("\n### %s\n\n| Store | Deliveries/s | CPU µs a delivery | Deliveries/s beside %d dead webhooks | Ratio | ms to deliver one, alone | and beside them | Ratio |\n"+
		"|---|--:|--:|--:|--:|--:|--:|--:|\n", notificationsTitle, deadEndpoints)
	for _, store := range [][2]string{{"Embedded", ""}, {"Redis", "store " + redis}} {
		// Of two gateways that take turns, the second also has dead webhooks.
		var gateways [2]proxy
		var webhooks [2]healthy
		var stops []func()
		for i := range gateways {
			options := fmt.Sprintf("name n%d\nisolate_tasks\n%s\ncapabilities {\npush_notifications on\n}\nwebhooks {\nallow 127.0.0.1\ncallback_url http://ADDRESS\n}", i, store[1])
			gateways[i] = r.start(row{name: notificationsTitle, caddy: r.gateway("api_key callers {\nkey partner partner-key-0123456789 use\n}", options)})
			webhooks[i].arrived = make(chan struct{}, 1<<16)
			url, stop := serve(func(http.ResponseWriter, *http.Request) { webhooks[i].arrived <- struct{}{} })
			for range busyTasks {
				webhooks[i].tasks = append(webhooks[i].tasks, r.newNotified(gateways[i].url, url))
			}
			stops = append(stops, gateways[i].stop, stop)
		}
		for i := range deadEndpoints {
			url, stop := serve(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
			if i%2 == 0 { // These refuse connections, and the others never answer.
				stop()
			} else {
				stops = append(stops, stop)
			}
			task := r.newNotified(gateways[1].url, url)
			for range 20 {
				task.notify()
			}
		}

		var rates, cpu, delays [2][]float64
		for range notificationRounds {
			for i, p := range gateways {
				perSecond, micros := webhooks[i].rate(p)
				rates[i], cpu[i], delays[i] = append(rates[i], perSecond), append(cpu[i], micros), append(delays[i], webhooks[i].delays()...)
			}
		}
		median := func(values []float64) float64 { return quantile(values, .5) }
		fmt.Printf("| %s | %.0f | %.0f | %.0f | %.2f | %.1f | %.1f | %.2f |\n", store[0], median(rates[0]), median(cpu[0]), median(rates[1]), median(rates[1])/median(rates[0]),
			median(delays[0]), median(delays[1]), median(delays[1])/median(delays[0]))
		for _, stop := range stops {
			stop()
		}
	}
}
