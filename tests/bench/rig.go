//go:build linux

package main

import (
	"cmp"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/go-jose/go-jose/v4"
)

const (
	proxyCore = "0"
	loadCore  = "1" // wrk and the backend
	// tokenCount is more than the gateway caches, so going round never hits one.
	tokenCount = 60_000
)

// rig holds what all runs share.
type rig struct {
	length   time.Duration
	profiles string // the directory for profiles, if any are wanted
	backend  *backend
	key      jose.JSONWebKey
	token    string
	unused   []string // tokens, in the order of their next use
}

func newRig(length time.Duration, profiles string) *rig {
	private := must(rsa.GenerateKey(rand.Reader, 2048))
	r := &rig{length: length, profiles: profiles, key: jose.JSONWebKey{Key: private, KeyID: "bench", Algorithm: "RS256"}}
	r.backend = startBackend(must(json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{r.key.Public()}})))
	r.token = r.newToken()
	write("card.json", card)
	write("public.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(private.Public()))})))
	return r
}

func (r *rig) issuer() string { return "http://" + r.backend.address }

func (r *rig) newToken() string {
	now := time.Now().Unix()
	claims := fmt.Appendf(nil, `{"iss":%q,"aud":%q,"sub":"alice","scope":"use","jti":%q,"iat":%d,"exp":%d}`, r.issuer(), audience, rand.Text(), now, now+86400)
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: r.key}, nil))
	return must(must(signer.Sign(claims)).CompactSerialize())
}

func (r *rig) signTokens() {
	log.Printf("signing %d tokens", tokenCount)
	tokens, workers := make([]string, tokenCount), runtime.NumCPU()
	var all sync.WaitGroup
	for worker := range workers {
		all.Go(func() {
			for i := worker; i < tokenCount; i += workers {
				tokens[i] = r.newToken()
			}
		})
	}
	all.Wait()
	r.unused = tokens
}

// pin moves this process, and so wrk too, off the proxy's core.
func (*rig) pin() {
	check(exec.Command("taskset", "-a", "-p", "-c", loadCore, strconv.Itoa(os.Getpid())).Run())
	runtime.GOMAXPROCS(1)
}

// proxy is a row's process.
type proxy struct {
	*exec.Cmd
	url string
	// admin is the address of the admin API, which HAProxy does not have.
	admin string
}

func freeAddress() string {
	listener := listen()
	defer listener.Close()
	return listener.Addr().String()
}

func (r *rig) start(row row) proxy {
	address, admin := freeAddress(), ""
	command := cmp.Or(row.binary, "./caddy") + " run --adapter caddyfile --config config"
	if row.haproxy == "" {
		admin = freeAddress()
		global := "admin " + admin + "\ndefault_bind 127.0.0.1"
		if row.h2c {
			global += "\nservers {\nprotocols h1 h2c\n}"
		}
		write("config", fmt.Sprintf("{\n%s\n}\nhttp://%s {\n%s\n}\n", global, address, strings.ReplaceAll(row.caddy, "ADDRESS", address)))
	} else {
		command = "haproxy -f config"
		write("config", fmt.Sprintf("global\nmaxconn 1000\ndefaults\nmode http\ntimeout connect 5s\ntimeout client 1m\ntimeout server 1m\nlisten bench\nbind %s\n%s\nserver agent %s\n",
			address, row.haproxy, r.backend.address))
	}
	home := must(os.MkdirTemp(".", "home"))
	output := must(os.Create(home + "/log"))
	defer output.Close()
	cmd := exec.Command("taskset", strings.Fields("-c "+proxyCore+" "+command)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "XDG_DATA_HOME="+home, "XDG_CONFIG_HOME="+home), output
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(cmd.Start())
	for range 500 {
		if conn, err := net.Dial("tcp", address); err == nil {
			check(conn.Close())
			return proxy{cmd, "http://" + address, admin}
		}
		time.Sleep(20 * time.Millisecond)
	}
	log.Panicf("%s did not start:\n%s", row.name, must(os.ReadFile(output.Name())))
	return proxy{}
}

func (p proxy) stop() {
	check(p.Process.Kill())
	_ = p.Wait() // it was killed
}

// field returns the nth word after a marker in a file of the proxy's in /proc.
func (p proxy) field(file, marker string, n int) float64 {
	_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.Process.Pid, file)))), marker)
	return must(strconv.ParseFloat(strings.Fields(rest)[n], 64))
}

// cpuMicros is user and system time, which proc(5) counts in ticks of 10 ms.
func (p proxy) cpuMicros() float64 {
	return (p.field("stat", ")", 11) + p.field("stat", ")", 12)) * 10_000
}

// allocations is how many objects Caddy has put on its heap.
func (p proxy) allocations() float64 {
	if p.admin == "" {
		return 0
	}
	var vars struct{ Memstats struct{ Mallocs float64 } }
	body, _, _ := call{url: "http://" + p.admin + "/debug/vars"}.send()
	check(json.Unmarshal([]byte(body), &vars))
	return vars.Memstats.Mallocs
}

func (p proxy) residentKiB() float64 { return p.field("status", "VmRSS:", 0) }
func (p proxy) peakMiB() float64     { return p.field("status", "VmHWM:", 0) / 1024 }
