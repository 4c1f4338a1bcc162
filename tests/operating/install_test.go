//go:build unix

package operating

import (
	"bufio"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

const modulePath = "github.com/caddya2a/caddy-a2a"

// snapshot copies the project's files to a new directory.
func snapshot(t *testing.T) string {
	dir := t.TempDir()
	Must(t, fs.WalkDir(os.DirFS("."), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || path == "caddy":
			return err
		case entry.IsDir() && (path == "bin" || path == ".git" || entry.Name() == "node_modules"):
			return fs.SkipDir
		case entry.IsDir():
			return os.MkdirAll(filepath.Join(dir, path), 0o700)
		case !entry.Type().IsRegular():
			return nil
		}
		content, err := fs.ReadFile(os.DirFS("."), path)
		Must(t, err)
		return os.WriteFile(filepath.Join(dir, path), content, 0o600)
	}))
	return dir
}

// A source publishes a copy of the project under a version. It returns the
// environment in which Go finds it.
type source func(t *testing.T, dir, version string) []string

func gitSource(t *testing.T, dir, version string) []string {
	config := WriteFile(t, "[url \"file://"+dir+"\"]\ninsteadOf = https://"+modulePath+"\n[user]\nname = test\nemail = test@localhost\n[protocol \"file\"]\nallow = always\n")
	env := []string{"GIT_CONFIG_GLOBAL=" + config, "GONOPROXY=" + modulePath}
	for _, command := range []string{"git init -q", "git add .", "git commit -qm release", "git tag " + version} {
		Output(t, dir, env, strings.Fields(command)...)
	}
	return env
}

func zipSource(t *testing.T, dir, version string) []string {
	root := t.TempDir()
	versions := filepath.Join(root, modulePath, "@v")
	Must(t, os.MkdirAll(versions, 0o700))
	file, err := os.Create(filepath.Join(versions, version+".zip"))
	Must(t, err)
	Must(t, zip.CreateFromDir(file, module.Version{Path: modulePath, Version: version}, dir))
	Must(t, file.Close())
	goMod, err := os.ReadFile("go.mod")
	Must(t, err)
	for name, content := range map[string]string{"list": version, version + ".mod": string(goMod), version + ".info": ToJSON(Fields{"Version": version})} {
		testkit.Replace(t, filepath.Join(versions, name), content)
	}
	return []string{"GONOPROXY=none", "GOPROXY=file://" + root + "," + Output(t, ".", nil, "go", "env", "GOPROXY")}
}

func TestInstallsFromOutsideTheCheckout(t *testing.T) {
	TakesLong(t)
	script, err := os.ReadFile("xcaddy.sh")
	Must(t, err)
	xcaddy := "github.com/caddyserver/xcaddy/cmd/xcaddy@" + string(regexp.MustCompile(`xcaddy_version=(\S+)`).FindSubmatch(script)[1])
	caddyVersion := Output(t, ".", nil, "go", "list", "-m", "-f", "{{.Version}}", "github.com/caddyserver/caddy/v2")
	downloads := filepath.Join(Output(t, ".", nil, "go", "env", "GOMODCACHE"), "cache", "download")
	proxies := "file://" + downloads + "," + Output(t, ".", nil, "go", "env", "GOPROXY")

	// The made-up versions must not get into the user's own module cache.
	shared := []string{"GOMODCACHE=" + t.TempDir(), "GOFLAGS=-modcacherw -trimpath -tags=nobadger,nomysql,nopgx", "GONOSUMDB=" + modulePath, "CGO_ENABLED=0"}
	t.Setenv("GOPROXY", proxies)
	for version, publish := range map[string]source{"v0.0.1-git": gitSource, "v0.0.1-zip": zipSource} {
		t.Run(version, func(t *testing.T) {
			outside := t.TempDir()
			env := append(append(publish(t, snapshot(t), version), shared...), "GOBIN="+outside)
			Output(t, outside, env, "go", "install", modulePath+"/cmd/caddy@"+version)
			Output(t, outside, env, "go", "run", xcaddy, "build", caddyVersion, "--with", modulePath+"@"+version, "--output", "built")

			for _, name := range []string{"caddy", "built"} {
				a, c := GoAgent(t), NewCaddy(t)
				c.Binary = filepath.Join(outside, name)
				c.Start(Site(a.Address, "card http://"+a.Address+Partners))
				c.ExpectCLI(Words("verify", c.URL), 0)
				a.Untouched(t, func() { c.Send("X-API-Key", "").Expect(t, 401) })
				EachClient(t, c.URL, Kinds("go", "1.0", "JSONRPC", "HTTP+JSON", "GRPC"), ExtendedCardFollowsCaller)
				c.Send().Expect(t, 200, "COMPLETED")
			}
		})
	}
}

func TestDemo(t *testing.T) {
	TakesLong(t)
	gateway, agent := testkit.FreeAddress(t), testkit.FreeAddress(t)
	demo := exec.Command("./xcaddy.sh", "demo")
	demo.Env = append(os.Environ(), "CGO_ENABLED=0", "A2A_PORT="+Port(gateway), "A2A_AGENT_PORT="+Port(agent))
	demo.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	log := new(testkit.Log)
	demo.Stderr = log
	stdout, err := demo.StdoutPipe()
	Must(t, err)
	Must(t, demo.Start())
	ctrlC := func() { _ = syscall.Kill(-demo.Process.Pid, syscall.SIGINT) } // as a terminal sends it
	defer ctrlC()

	var calls []string
	var page, config string
	for lines := bufio.NewScanner(stdout); lines.Scan() && !strings.HasPrefix(lines.Text(), "Ctrl-C"); {
		if line := lines.Text(); strings.HasPrefix(line, "curl ") || strings.Contains(line, "/caddy a2a ") {
			calls = append(calls, line)
		} else if strings.HasPrefix(line, "http://") {
			page = line
		} else if strings.Contains(line, "mcpServers") {
			config = line
		}
	}
	wanted := []string{`"signatures"`, "ES256", "X-API-Key: YOUR_API_KEY", "demo said: hello gateway", "UNSUPPORTED_OPERATION", " up "}
	if len(calls) != len(wanted) {
		t.Fatalf("the demo printed the calls %q, and:\n%s", calls, log)
	}
	for i, call := range calls {
		if got := Output(t, t.TempDir(), nil, "bash", "-c", call+" || echo failed"); !strings.Contains(got, wanted[i]) || strings.HasSuffix(got, "failed") != (i == 2) {
			t.Errorf("%s\ngot %s, want %s", call, got, wanted[i])
		}
	}
	Do(HTTPClient, NewRequest(t.Context(), "GET", page, "", "Accept", "text/html")).Expect(t, 200, "<bdi>Parrot</bdi>", "Add it to an MCP client")
	if got := SendWithConfig(t, config, "hello gateway"); got != "demo said: hello gateway" {
		t.Errorf("by MCP, the agent said %q", got)
	}
	ctrlC()
	if err := demo.Wait(); err != nil || testkit.Listening(gateway) || testkit.Listening(agent) {
		t.Errorf("the demo did not stop cleanly: %v\n%s", err, log)
	}
}
