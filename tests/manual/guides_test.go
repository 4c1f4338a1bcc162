//go:build unix

package manual

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// The guides, and all other pages that have a file to save, are followed as a reader would follow them:
//
//   - A block after "Save this as `NAME`:" is saved under that name.
//   - An sh block runs in one shell, which lasts for the whole page. A bash block does not run.
//   - A text block right after an sh block is its output, in which … stands for anything.
var (
	guideStep  = regexp.MustCompile("(?s)Save this as `([^`]+)`:\n\n```\\w+\n(.*?)```|```sh\n(.*?)```(?:\n\n```text\n(.*?)```)?")
	guidePort  = regexp.MustCompile(`\b(808[0-2]|900[01]|2019|2020|6380)\b`)
	background = regexp.MustCompile(`(?m)(?:listen 127\.0\.0\.1:|--port )(\d+).* & \w+=\$!$`)
	killed     = regexp.MustCompile(`^kill (\$\w+)\n$`)
)

func TestGuidesCanBeFollowed(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "bash", "curl", "jq", "redis-server")
	programs := t.TempDir()
	Output(t, ".", nil, "go", "build", "-o", programs, "./examples/agent")
	Must(t, os.Symlink(Binary, filepath.Join(programs, "caddy")))

	for _, path := range Glob(t, "docs/*.md", "docs/guides/*.md") {
		isGuide := filepath.Dir(path) == "docs/guides" || strings.Contains(Read(t, path), "Save this as")
		if !isGuide || filepath.Base(path) == "deploy.md" { // whose commands need Docker or root; see tests/operating
			continue
		}
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			follow(t, Read(t, path), programs)
		})
	}
}

func follow(t *testing.T, page, programs string) {
	addresses := map[string]string{}
	freePort := func(written string) string {
		if addresses[written] == "" {
			addresses[written] = testkit.FreeAddress(t)
		}
		return Port(addresses[written])
	}
	page = guidePort.ReplaceAllStringFunc(page, freePort)
	sh := startShell(t, "PATH="+programs+":"+os.Getenv("PATH"), "CADDY_ADMIN=localhost:"+freePort("2019"))

	outputs := 0
	for _, step := range guideStep.FindAllStringSubmatch(page, -1) {
		name, content, commands, want := step[1], step[2], step[3], step[4]
		if name != "" {
			testkit.Replace(t, filepath.Join(sh.dir, name), content)
			continue
		}
		if want == "" {
			sh.run(commands)
		} else {
			sh.expect(commands, want)
			outputs++
		}
		// A reader is slow enough for a server to start or stop, and for a reload to finish.
		for _, server := range background.FindAllStringSubmatch(commands, -1) {
			Eventually(t, server[0], func() bool { return testkit.Listening("127.0.0.1:" + server[1]) })
		}
		if process := killed.FindStringSubmatch(commands); process != nil {
			sh.run("wait " + process[1] + " || true\n")
		}
		if strings.Contains(commands, "caddy reload") {
			Eventually(t, "the old server to stop", func() bool { return Listeners(addresses["8080"]) <= 1 })
		}
	}
	if outputs == 0 {
		t.Error("the page shows no output to compare")
	}
	for written, address := range addresses {
		Eventually(t, "the page to stop what listens on "+written, func() bool { return !testkit.Listening(address) })
	}
	if log := Read(t, sh.stderr); ReportsRace(log) {
		t.Errorf("Caddy reported a race:\n%s", log)
	}
}

// shell is a Bash that ends at the first command that fails.
type shell struct {
	t              *testing.T
	input          io.Writer
	dir            string
	stdout, stderr string // files, as programs in the background keep them open
	steps          int
}

func startShell(t *testing.T, env ...string) *shell {
	c, logs := NewCaddy(t), t.TempDir()
	c.Binary, c.Env = "bash", env
	sh := &shell{t: t, dir: t.TempDir(), stdout: filepath.Join(logs, "stdout"), stderr: filepath.Join(logs, "stderr")}
	testkit.Replace(t, sh.stdout, "")
	cmd := c.Command()
	cmd.Dir, cmd.SysProcAttr = sh.dir, &syscall.SysProcAttr{Setpgid: true}
	var err error
	sh.input, err = cmd.StdinPipe()
	Must(t, err)
	Must(t, cmd.Start())
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // the shell, and all that it has started
		_ = cmd.Wait()
	})
	_, err = fmt.Fprintf(sh.input, "exec >>%q 2>>%q; trap 'echo \"<failed>\"' EXIT; set -eo pipefail\n", sh.stdout, sh.stderr)
	Must(t, err)
	return sh
}

// run returns what the commands have printed on standard output.
func (sh *shell) run(commands string) (printed string) {
	sh.t.Helper()
	sh.steps++
	before, mark := len(Read(sh.t, sh.stdout)), fmt.Sprintf("<step %d>", sh.steps)
	_, err := fmt.Fprintf(sh.input, "{\n%s} </dev/null\necho '%s'\n", commands, mark)
	Must(sh.t, err)
	Eventually(sh.t, commands, func() (done bool) {
		printed, _, done = strings.Cut(Read(sh.t, sh.stdout)[before:], mark+"\n")
		if strings.Contains(printed, "<failed>") {
			sh.t.Fatalf("%s\n%s\n%s", commands, printed, Read(sh.t, sh.stderr))
		}
		return done
	})
	return printed
}

// startNotice is what `caddy start` prints. The pages leave it out.
var startNotice = regexp.MustCompile(`(?m)^Successfully started Caddy.*\n`)

// columnGap matches the space between columns, whose width depends on the ports that a test has.
var columnGap = regexp.MustCompile(`  +`)

func (sh *shell) expect(commands, want string) {
	sh.t.Helper()
	pattern := regexp.MustCompile(`(?s)^` + columnGap.ReplaceAllString(strings.ReplaceAll(regexp.QuoteMeta(strings.TrimSpace(want)), "…", ".*"), "  +") + `$`)
	got := strings.TrimSpace(startNotice.ReplaceAllString(sh.run(commands), ""))
	if !pattern.MatchString(got) {
		sh.t.Errorf("%s\ngot:\n%s\nwant:\n%s", commands, got, want)
	}
}
