//go:build unix

package tests

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// deployment is a gateway that runs the Caddyfile of a directory in deploy.
type deployment struct {
	*caddy
	agent *agent
	// ports has the address that stands in for each port of the Caddyfile.
	ports map[string]string
}

// deploy changes only a Caddyfile's addresses, and moves its files below the gateway's home.
func deploy(c *caddy, name string) deployment {
	t := c.t
	d := deployment{c, goAgent(t), map[string]string{"8080": c.address, "9180": testkit.FreeAddress(t)}}
	c.env = []string{"CADDY_ADMIN=" + c.admin, "A2A_PUBLIC_URL=" + c.url, "A2A_AGENT=" + d.agent.address}
	caddyfile := strings.NewReplacer(
		"\n{\n", "\n{\ndefault_bind 127.0.0.1\nauto_https off\n", "127.0.0.1:9000", d.agent.address,
		"https://agent.example.com", c.url, "agent.example.com", c.url, ":8080", ":"+port(c.address), ":9180", ":"+port(d.ports["9180"]),
	).Replace(read(t, "../deploy/"+name+"/Caddyfile"))
	caddyfile = regexp.MustCompile(`/(?:etc|run|tmp)/(?:\S+/)?(\S+)`).ReplaceAllString(caddyfile, "$1")
	testkit.Replace(t, filepath.Join(c.home, "partners.keys"), "alice "+aliceKey+" admin not_after=2999-01-01\nbob "+bobKey)
	testkit.Replace(t, filepath.Join(c.home, "card.pem"), read(t, c.keygen()))
	c.run(caddyfile)
	return d
}

func (d deployment) getAt(port, path string) answer {
	return do(httpClient, newRequest(d.t.Context(), "GET", "http://"+d.ports[port]+path, ""))
}

// guardsItsAgent checks what each deployment promises.
func (d deployment) guardsItsAgent() {
	t := d.t
	d.expectCLI(words("verify", d.url), 0)
	task, _ := d.send().expect(t, 200, "COMPLETED").ids()
	d.agent.untouched(t, func() {
		d.send("X-API-Key", "").expect(t, 401)
		d.rpc("GetTask", `{"id":"`+task+`"}`, "X-API-Key", bobKey).expect(t, 200, "TASK_NOT_FOUND")
		d.get("/metrics").expect(t, 404)
		d.getAt("9180", "/rest/tasks")
	})
	d.awaitLog("logger=http.log.access")
	if strings.Contains(d.Log.String(), aliceKey) {
		t.Error("the log has a key")
	}
	// An alert on a metric that does not exist would never fire.
	metrics := d.getAt("9180", "/metrics").expect(t, 200).body
	for _, name := range regexp.MustCompile(`caddy_a2a_\w+`).FindAllString(read(t, "../deploy/prometheus/alerts.yml"), -1) {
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
			d := deploy(newCaddy(t), name)
			d.guardsItsAgent()
			// Only a server without TLS takes gRPC in plain text.
			if name != "systemd" {
				eachClient(t, d.url, kinds("go", "1.0", "GRPC"), extendedCardFollowsCaller)
			}
			d.expectPrivateAdminAPI(filepath.Join(d.home, "admin.sock"), "agent")
		})
	}
}

func TestKubernetesProbes(t *testing.T) {
	t.Parallel()
	d := deploy(newCaddy(t), "kubernetes")
	probes := regexp.MustCompile(`(\w+Probe):\s+httpGet:\s+path: (\S+)\s+port: (\d+)`).FindAllStringSubmatch(read(t, "../deploy/kubernetes/agent.yaml"), -1)
	failing := func() (names []string) {
		for _, probe := range probes {
			if d.getAt(probe[3], probe[2]).status != http.StatusOK {
				names = append(names, probe[1]+" "+probe[2])
			}
		}
		return names
	}
	if got := failing(); len(probes) != 3 || got != nil {
		t.Errorf("of %d probes, these fail: %q", len(probes), got)
	}
	if got := d.getAt("9180", "/agent"); got.body != "" {
		t.Errorf("the probe gives away the agent's own card: %v", got)
	}
	d.agent.stop()
	if got := strings.Join(failing(), ", "); got != "readinessProbe /agent" {
		t.Errorf("without the agent, these probes fail: %s", got)
	}
}

func TestDockerfilesBuildCommand(t *testing.T) {
	takesLong(t)
	dockerfile, checkout := read(t, "../deploy/docker/Dockerfile"), snapshot(t)
	output(t, checkout, nil, "sh", "-c", regexp.MustCompile(`(?m)^RUN (.*)`).FindStringSubmatch(dockerfile)[1])
	c := newCaddy(t)
	c.binary = filepath.Join(checkout, regexp.MustCompile(`--from=build /src/(\S+)`).FindStringSubmatch(dockerfile)[1])
	deploy(c, "docker").guardsItsAgent()
	// The image sets XDG_DATA_HOME to its volume, as the test sets it to the home.
	for _, kept := range []string{"caddy/a2a/keys", "caddy/a2a/tasks.db"} {
		if _, err := os.Stat(filepath.Join(c.home, kept)); err != nil {
			t.Error(err)
		}
	}
}

func needLinuxProgram(t *testing.T, program string) {
	takesLong(t)
	if runtime.GOOS != "linux" {
		t.Skip("runs on Linux")
	}
	testkit.Need(t, program)
	t.Parallel()
}

func TestSystemdUnit(t *testing.T) {
	needLinuxProgram(t, "systemd-analyze")
	unit := strings.ReplaceAll(read(t, "../deploy/systemd/caddy-a2a.service"), "/usr/local/bin/caddy-a2a", binary)
	// A misspelled setting is only a warning.
	if got := output(t, ".", nil, "systemd-analyze", "verify", testkit.WriteFile(t, "caddy-a2a.service", unit)); strings.Contains(got, "caddy-a2a.service") {
		t.Error(got)
	}
}

func TestAlertRules(t *testing.T) {
	needLinuxProgram(t, "promtool")
	output(t, "../deploy/prometheus", nil, "promtool", "test", "rules", "alerts_test.yml")
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(read(t, "../deploy/prometheus/alerts.yml"), -1) {
		for _, path := range []string{"../deploy/prometheus/alerts_test.yml", "../docs/guides/deploy.md"} {
			if !strings.Contains(read(t, path), alert[1]) {
				t.Errorf("%s lacks %s", path, alert[1])
			}
		}
	}
}
