package harness

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"sync"
	"testing"

	p "github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// JSClients is the address of tests/js/clients.mjs.
type JSClients string

func StartJSClients(t *testing.T) JSClients { return sharedScript(t, "clients.mjs") }

// scripts has the clients that all tests of a package share, by the name of their script. Node.js takes
// longer to load the SDKs than most tests take to run.
var scripts = struct {
	sync.Mutex
	addresses map[string]string
	running   []*exec.Cmd
}{addresses: map[string]string{}}

func sharedScript(t *testing.T, name string) JSClients {
	t.Helper()
	NeedNode(t)
	scripts.Lock()
	defer scripts.Unlock()
	if scripts.addresses[name] == "" {
		address := testkit.FreeAddress(t)
		cmd := exec.Command("node", "--import", "./orphan.mjs", name, Port(address))
		cmd.Dir, cmd.Stderr = "tests/js", os.Stderr
		_, err := cmd.StdinPipe() // which closes when this process ends, and so ends the script
		Must(t, err)
		Must(t, cmd.Start())
		scripts.running = append(scripts.running, cmd)
		Eventually(t, name+" to listen", func() bool { return testkit.Listening(address) })
		scripts.addresses[name] = address
	}
	return JSClients(scripts.addresses[name])
}

func stopScripts() {
	for _, cmd := range scripts.running {
		_ = cmd.Process.Kill() // it may have ended already
		_ = cmd.Wait()
	}
}

func (js JSClients) Run(t *testing.T, path string, request Fields) ([]json.RawMessage, error) {
	var reply struct {
		Results []json.RawMessage
		Error   string
	}
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	Do(HTTPClient, NewRequest(ctx, "POST", "http://"+string(js)+path, ToJSON(request))).Decode(t, &reply)
	if reply.Error != "" {
		return nil, errors.New(reply.Error)
	}
	return reply.Results, nil
}

func (js JSClients) exchange(url string) func(Client, p.Operation, any, int) ([]any, error) {
	return func(c Client, op p.Operation, request any, limit int) (decoded []any, err error) {
		decode := decode1
		if c.Version == p.V03 {
			request, decode = to03(request), decode03
		}
		results, err := js.Run(c.T, "/call", Fields{"test": c.T.Name(), "old": c.Version == p.V03, "url": url, "binding": c.Binding, "headers": c.Headers, "operation": op, "params": request, "limit": limit})
		for _, result := range results {
			decoded = append(decoded, decode(c.T, op, result))
		}
		return decoded, err
	}
}
