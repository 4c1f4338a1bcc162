//go:build unix

package tests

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

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

const modulePath = "github.com/caddya2a/caddy-a2a"

// snapshot copies the project's files to a new directory.
func snapshot(t *testing.T) string {
	dir := t.TempDir()
	must(t, fs.WalkDir(os.DirFS(".."), ".", func(path string, entry fs.DirEntry, err error) error {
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
		content, err := os.ReadFile(filepath.Join("..", path))
		must(t, err)
		return os.WriteFile(filepath.Join(dir, path), content, 0o600)
	}))
	return dir
}

// A source publishes a copy of the project under a version. It returns the
// environment in which Go finds it.
type source func(t *testing.T, dir, version string) []string

func gitSource(t *testing.T, dir, version string) []string {
	config := writeFile(t, "[url \"file://"+dir+"\"]\ninsteadOf = https://"+modulePath+"\n[user]\nname = test\nemail = test@localhost\n[protocol \"file\"]\nallow = always\n")
	env := []string{"GIT_CONFIG_GLOBAL=" + config, "GONOPROXY=" + modulePath}
	for _, command := range []string{"git init -q", "git add .", "git commit -qm release", "git tag " + version} {
		output(t, dir, env, strings.Fields(command)...)
	}
	return env
}

func zipSource(t *testing.T, dir, version string) []string {
	root := t.TempDir()
	versions := filepath.Join(root, modulePath, "@v")
	must(t, os.MkdirAll(versions, 0o700))
	file, err := os.Create(filepath.Join(versions, version+".zip"))
	must(t, err)
	must(t, zip.CreateFromDir(file, module.Version{Path: modulePath, Version: version}, dir))
	must(t, file.Close())
	goMod, err := os.ReadFile("../go.mod")
	must(t, err)
	for name, content := range map[string]string{"list": version, version + ".mod": string(goMod), version + ".info": toJSON(fields{"Version": version})} {
		testkit.Replace(t, filepath.Join(versions, name), content)
	}
	return []string{"GONOPROXY=none", "GOPROXY=file://" + root + "," + output(t, ".", nil, "go", "env", "GOPROXY")}
}

func TestInstallsFromOutsideTheCheckout(t *testing.T) {
	takesLong(t)
	script, err := os.ReadFile("../xcaddy.sh")
	must(t, err)
	xcaddy := "github.com/caddyserver/xcaddy/cmd/xcaddy@" + string(regexp.MustCompile(`xcaddy_version=(\S+)`).FindSubmatch(script)[1])
	caddyVersion := output(t, ".", nil, "go", "list", "-m", "-f", "{{.Version}}", "github.com/caddyserver/caddy/v2")
	downloads := filepath.Join(output(t, ".", nil, "go", "env", "GOMODCACHE"), "cache", "download")
	proxies := "file://" + downloads + "," + output(t, ".", nil, "go", "env", "GOPROXY")

	// The made-up versions must not get into the user's own module cache.
	shared := []string{"GOMODCACHE=" + t.TempDir(), "GOFLAGS=-modcacherw -trimpath -tags=nobadger,nomysql,nopgx", "GONOSUMDB=" + modulePath, "CGO_ENABLED=0"}
	t.Setenv("GOPROXY", proxies)
	for version, publish := range map[string]source{"v0.0.1-git": gitSource, "v0.0.1-zip": zipSource} {
		t.Run(version, func(t *testing.T) {
			outside := t.TempDir()
			env := append(append(publish(t, snapshot(t), version), shared...), "GOBIN="+outside)
			output(t, outside, env, "go", "install", modulePath+"/cmd/caddy@"+version)
			output(t, outside, env, "go", "run", xcaddy, "build", caddyVersion, "--with", modulePath+"@"+version, "--output", "built")

			for _, name := range []string{"caddy", "built"} {
				a, c := goAgent(t), newCaddy(t)
				c.binary = filepath.Join(outside, name)
				c.start(site(a.address, "card http://"+a.address+partners))
				c.expectCLI(words("verify", c.url), 0)
				a.untouched(t, func() { c.send("X-API-Key", "").expect(t, 401) })
				eachClient(t, c.url, kinds("go", "1.0", "JSONRPC", "HTTP+JSON", "GRPC"), extendedCardFollowsCaller)
				c.send().expect(t, 200, "COMPLETED")
			}
		})
	}
}

func TestDemo(t *testing.T) {
	takesLong(t)
	gateway, agent := testkit.FreeAddress(t), testkit.FreeAddress(t)
	demo := exec.Command("../xcaddy.sh", "demo")
	demo.Env = append(os.Environ(), "CGO_ENABLED=0", "A2A_PORT="+port(gateway), "A2A_AGENT_PORT="+port(agent))
	demo.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	log := new(testkit.Log)
	demo.Stderr = log
	stdout, err := demo.StdoutPipe()
	must(t, err)
	must(t, demo.Start())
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
		if got := output(t, t.TempDir(), nil, "bash", "-c", call+" || echo failed"); !strings.Contains(got, wanted[i]) || strings.HasSuffix(got, "failed") != (i == 2) {
			t.Errorf("%s\ngot %s, want %s", call, got, wanted[i])
		}
	}
	do(httpClient, newRequest(t.Context(), "GET", page, "", "Accept", "text/html")).expect(t, 200, "<bdi>Parrot</bdi>", "Add it to an MCP client")
	if got := sendWithConfig(t, config, "hello gateway"); got != "demo said: hello gateway" {
		t.Errorf("by MCP, the agent said %q", got)
	}
	ctrlC()
	if err := demo.Wait(); err != nil || testkit.Listening(gateway) || testkit.Listening(agent) {
		t.Errorf("the demo did not stop cleanly: %v\n%s", err, log)
	}
}
