//go:build unix

package operating

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// deployment is a gateway that runs the Caddyfile of a directory in deploy.
type deployment struct {
	*Caddy
	agent *Agent
	// ports has the address that stands in for each port of the Caddyfile.
	ports map[string]string
}

// deploy changes only a Caddyfile's addresses, and moves its files below the gateway's home.
func deploy(c *Caddy, name string) deployment {
	t := c.T
	d := deployment{c, GoAgent(t), map[string]string{"8080": c.Address, "9180": testkit.FreeAddress(t)}}
	c.Env = []string{"CADDY_ADMIN=" + c.Admin, "A2A_PUBLIC_URL=" + c.URL, "A2A_AGENT=" + d.agent.Address}
	caddyfile := strings.NewReplacer(
		"\n{\n", "\n{\ndefault_bind 127.0.0.1\nauto_https off\n", "127.0.0.1:9000", d.agent.Address,
		"https://agent.example.com", c.URL, "agent.example.com", c.URL, ":8080", ":"+Port(c.Address), ":9180", ":"+Port(d.ports["9180"]),
	).Replace(Read(t, "deploy/"+name+"/Caddyfile"))
	caddyfile = regexp.MustCompile(`/(?:etc|run|tmp)/(?:\S+/)?(\S+)`).ReplaceAllString(caddyfile, "$1")
	testkit.Replace(t, filepath.Join(c.Home, "partners.keys"), "alice "+AliceKey+" admin not_after=2999-01-01\nbob "+BobKey)
	testkit.Replace(t, filepath.Join(c.Home, "card.pem"), Read(t, c.Keygen()))
	c.Run(caddyfile)
	return d
}

func (d deployment) getAt(port, path string) Answer {
	return Do(HTTPClient, NewRequest(d.T.Context(), "GET", "http://"+d.ports[port]+path, ""))
}

// guardsItsAgent checks what each deployment promises.
func (d deployment) guardsItsAgent() {
	t := d.T
	d.ExpectCLI(Words("verify", d.URL), 0)
	task, _ := d.Send().Expect(t, 200, "COMPLETED").IDs()
	d.agent.Untouched(t, func() {
		d.Send("X-API-Key", "").Expect(t, 401)
		d.RPC("GetTask", `{"id":"`+task+`"}`, "X-API-Key", BobKey).Expect(t, 200, "TASK_NOT_FOUND")
		d.Get("/metrics").Expect(t, 404)
		d.getAt("9180", "/rest/tasks")
	})
	d.AwaitLog("logger=http.log.access")
	if strings.Contains(d.Log.String(), AliceKey) {
		t.Error("the log has a key")
	}
	// An alert on a metric that does not exist would never fire.
	metrics := d.getAt("9180", "/metrics").Expect(t, 200).Body
	for _, name := range regexp.MustCompile(`caddy_a2a_\w+`).FindAllString(Read(t, "deploy/prometheus/alerts.yml"), -1) {
		needsGuard := name == "caddy_a2a_guard_failures_total" // which TestAServiceThatFails reads
		if !needsGuard && !strings.Contains(metrics, "\n"+name+`{agent="agent"`) && !strings.Contains(metrics, "\n"+name+" 0") {
			t.Errorf("the alerts use %s, which the gateway does not have", name)
		}
	}
}

func TestDeployedCaddyfilesWork(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"docker", "kubernetes", "systemd"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := deploy(NewCaddy(t), name)
			d.guardsItsAgent()
			// Only a server without TLS takes gRPC in plain text.
			if name != "systemd" {
				EachClient(t, d.URL, Kinds("go", "1.0", "GRPC"), ExtendedCardFollowsCaller)
			}
			d.ExpectPrivateAdminAPI(filepath.Join(d.Home, "admin.sock"), "agent")
		})
	}
}

func TestKubernetesProbes(t *testing.T) {
	t.Parallel()
	d := deploy(NewCaddy(t), "kubernetes")
	probes := regexp.MustCompile(`(\w+Probe):\s+httpGet:\s+path: (\S+)\s+port: (\d+)`).FindAllStringSubmatch(Read(t, "deploy/kubernetes/agent.yaml"), -1)
	failing := func() (names []string) {
		for _, probe := range probes {
			if d.getAt(probe[3], probe[2]).Status != http.StatusOK {
				names = append(names, probe[1]+" "+probe[2])
			}
		}
		return names
	}
	if got := failing(); len(probes) != 3 || got != nil {
		t.Errorf("of %d probes, these fail: %q", len(probes), got)
	}
	if got := d.getAt("9180", "/agent"); got.Body != "" {
		t.Errorf("the probe gives away the agent's own card: %v", got)
	}
	d.agent.Stop()
	if got := strings.Join(failing(), ", "); got != "readinessProbe /agent" {
		t.Errorf("without the agent, these probes fail: %s", got)
	}
}

func TestDockerfilesBuildCommand(t *testing.T) {
	TakesLong(t)
	dockerfile, checkout := Read(t, "deploy/docker/Dockerfile"), snapshot(t)
	Output(t, checkout, nil, "sh", "-c", regexp.MustCompile(`(?m)^RUN (.*)`).FindStringSubmatch(dockerfile)[1])
	c := NewCaddy(t)
	c.Binary = filepath.Join(checkout, regexp.MustCompile(`--from=build /src/(\S+)`).FindStringSubmatch(dockerfile)[1])
	deploy(c, "docker").guardsItsAgent()
	// The image sets XDG_DATA_HOME to its volume, as the test sets it to the home.
	for _, kept := range []string{"caddy/a2a/keys", "caddy/a2a/tasks.db"} {
		if _, err := os.Stat(filepath.Join(c.Home, kept)); err != nil {
			t.Error(err)
		}
	}
}

func needLinuxProgram(t *testing.T, program string) {
	TakesLong(t)
	if runtime.GOOS != "linux" {
		t.Skip("runs on Linux")
	}
	testkit.Need(t, program)
	t.Parallel()
}

func TestSystemdUnit(t *testing.T) {
	needLinuxProgram(t, "systemd-analyze")
	unit := strings.ReplaceAll(Read(t, "deploy/systemd/caddy-a2a.service"), "/usr/local/bin/caddy-a2a", Binary)
	// A misspelled setting is only a warning.
	if got := Output(t, ".", nil, "systemd-analyze", "verify", testkit.WriteFile(t, "caddy-a2a.service", unit)); strings.Contains(got, "caddy-a2a.service") {
		t.Error(got)
	}
}

func TestAlertRules(t *testing.T) {
	needLinuxProgram(t, "promtool")
	Output(t, "deploy/prometheus", nil, "promtool", "test", "rules", "alerts_test.yml")
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(Read(t, "deploy/prometheus/alerts.yml"), -1) {
		for _, path := range []string{"deploy/prometheus/alerts_test.yml", "docs/guides/deploy.md"} {
			if !regexp.MustCompile(`\b` + alert[1] + `\b`).MatchString(Read(t, path)) {
				t.Errorf("%s lacks %s", path, alert[1])
			}
		}
	}
}
