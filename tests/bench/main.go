//go:build linux

// Command bench measures the gateway beside its peers. run.sh runs it, in a
// directory that holds Caddy and wrk's script.
package main

import (
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

// sample is one run of one row.
type sample struct {
	perSecond, cpuMicros, p99Millis, peakMiB float64
	streamKiB, allocations                   float64
}

func main() {
	rounds := flag.Int("rounds", 40, "how often each row is measured")
	length := flag.Duration("time", 400*time.Millisecond, "how long each time")
	only := flag.String("only", "", "a regular expression for the titles of the tables to measure")
	rows := flag.String("rows", "", "a regular expression for the rows to measure beside each table's first")
	against := flag.String("against", "", "the absolute paths of other builds of Caddy, with colons between them, to measure beside this one")
	profiles := flag.String("profiles", "", "the absolute path of a directory that gets each row's profiles")
	flag.Parse()

	chosen, chosenRows := regexp.MustCompile(*only), regexp.MustCompile(*rows)
	r := newRig(*length, *profiles)
	tables := slices.DeleteFunc(r.tables(), func(t table) bool { return !chosen.MatchString(t.title) })
	for i, t := range tables {
		others := slices.DeleteFunc(t.rows[1:], func(r row) bool { return !chosenRows.MatchString(r.name) })
		tables[i].rows = t.rows[:1+len(others)]
	}
	if slices.ContainsFunc(tables, func(t table) bool {
		return slices.ContainsFunc(t.rows, func(r row) bool { return r.newTokens })
	}) {
		r.signTokens()
	}
	r.pin()

	for _, t := range tables {
		log.Print(t.title)
		if *against != "" {
			t = t.beside(filepath.SplitList(*against))
		}
		if t.streams {
			t.print(r.measureStreams(t, min(*rounds, streamRounds)))
		} else {
			t.print(r.measureLoad(t, *rounds))
		}
	}
	if chosen.MatchString(listsTitle) {
		log.Print(listsTitle)
		r.measureLists()
	}
	if chosen.MatchString(notificationsTitle) {
		log.Print(notificationsTitle)
		r.measureNotifications()
	}
	if chosen.MatchString(memoryTitle) {
		log.Print(memoryTitle)
		r.measureMemory(chosenRows)
	}
}

// interleave returns the samples of each row. Short turns keep the machine's own
// changes in speed out of the ratios.
func (t table) interleave(rounds int, measure func(row int) sample) [][]sample {
	samples := make([][]sample, len(t.rows))
	for round := range rounds {
		for turn := range t.rows {
			row := (turn + round) % len(t.rows) // so that none is always first
			samples[row] = append(samples[row], measure(row))
		}
	}
	return samples
}

func (t table) print(samples [][]sample) {
	fmt.Printf("\n### %s\n\n", t.title)
	if t.streams {
		fmt.Println("| | KiB a stream | MiB in all |\n|---|--:|--:|")
	} else {
		fmt.Println("| | Requests/s | Against the first (quartiles) | CPU µs a request | Allocations | p99 ms | Peak MiB |\n|---|--:|--:|--:|--:|--:|--:|")
	}
	for i := range t.rows {
		own := samples[i]
		of := func(field func(sample) float64) float64 {
			var values []float64
			for _, s := range own {
				values = append(values, field(s))
			}
			return quantile(values, .5)
		}
		peak := of(func(s sample) float64 { return s.peakMiB })
		if t.streams {
			fmt.Printf("| %s | %.1f | %.0f |\n", t.rows[i].name, of(func(s sample) float64 { return s.streamKiB }), peak)
			continue
		}
		var ratios []float64 // each within one round
		for round, s := range own {
			ratios = append(ratios, s.perSecond/samples[0][round].perSecond)
		}
		fmt.Printf("| %s | %.0f | %.2f (%.2f–%.2f) | %.0f | %.0f | %.1f | %.0f |\n", t.rows[i].name,
			of(func(s sample) float64 { return s.perSecond }), quantile(ratios, .5), quantile(ratios, .25), quantile(ratios, .75),
			of(func(s sample) float64 { return s.cpuMicros }), of(func(s sample) float64 { return s.allocations }),
			of(func(s sample) float64 { return s.p99Millis }), peak)
	}
}

func quantile(values []float64, q float64) float64 {
	slices.Sort(values)
	return values[int(math.Round(q*float64(len(values)-1)))]
}

// check ends the run on an error. The proxy under test dies with it.
func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func write(name, content string) { check(os.WriteFile(name, []byte(content), 0o600)) }
