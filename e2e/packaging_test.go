//go:build packaging

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

// checkout copies the files of the working tree that git would commit.
func checkout(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	testenv.Start(t, testenv.Source("."), nil, "bash", "-o", "pipefail", "-c",
		`git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -x -C "$0"`, dir).Exits(0)
	return dir
}

func runsOutsideTheCheckout(t *testing.T, binary string) {
	t.Helper()
	testenv.Start(t, t.TempDir(), nil, binary, "demo", "--sim-start-delay", "10ms").Exits(0).Says("node-1: complete")
}

func TestPackagingGoInstallFromGitAndTheReleaseArchive(t *testing.T) {
	const module = "github.com/ebb/ebb"
	source, out := checkout(t), t.TempDir()
	testenv.Start(t, source, nil, "sh", "-c", "git init -q -b main && git add . && git -c user.name=ebb -c user.email=ebb@example.com commit -qm ebb").Exits(0)
	commit := strings.TrimSpace(testenv.Start(t, source, nil, "git", "rev-parse", "HEAD").Exits(0).Stdout())
	testenv.Go(t, out, []string{
		"GOBIN=" + out, "GOPRIVATE=" + module, "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + source + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}, "install", module+"/cmd/ebb@"+commit)
	runsOutsideTheCheckout(t, filepath.Join(out, "ebb"))

	archive := strings.TrimSpace(testenv.Start(t, source, os.Environ(), "deploy/release", "v1.2.3", out).AwaitBuild().Stdout())
	testenv.Start(t, out, nil, "tar", "-xzf", archive).Exits(0)
	binary := filepath.Join(strings.TrimSuffix(archive, ".tar.gz"), "ebb")
	runsOutsideTheCheckout(t, binary)
	testenv.Start(t, out, nil, binary, "version").Exits(0).Says("ebb v1.2.3")
	testenv.Start(t, out, nil, filepath.Join(filepath.Dir(binary), "kubectl-ebb"), "drain", "--help").Exits(0).Says("kubectl ebb drain")
	testenv.Start(t, out, nil, filepath.Join(filepath.Dir(binary), "kubectl_complete-ebb"), "uncor").Exits(0).Says("uncordon")
}

// project is a Docker Compose project: a set of compose files, and the engine that runs them.
type project struct {
	*testing.T
	docker *testenv.Docker
	source string
	files  []string
	env    []string
}

func (p project) with(file string, env ...string) project {
	p.files, p.env = append(slices.Clone(p.files), "-f", filepath.Join(p.source, "deploy", file)), append(slices.Clone(p.env), env...)
	return p
}

func (p project) compose(line string) *testenv.Process {
	p.Helper()
	return p.docker.Run(p.env, "docker-compose", append(slices.Clone(p.files), strings.Fields(line)...)...)
}

func (p project) completions() int {
	return strings.Count(p.compose("run --rm cli events --no-follow --json").Exits(0).HideOutput().Stdout(), `"subject":"drain.complete"`)
}

// get requests a path of the published HTTP port as the observer, and prints the first line of the reply that has the text.
func (p project) get(path, text string) *testenv.Process {
	p.Helper()
	password := strings.TrimSpace(p.compose("exec -T nats ebb password observer").Exits(0).HideOutput().Stdout())
	script := `exec 3<>/dev/tcp/127.0.0.1/8080; printf 'GET %s HTTP/1.0\r\nHost: localhost\r\nAuthorization: Basic %s\r\n\r\n' "$1" "$2" >&3; grep -m1 "$3" <&3`
	return p.docker.Run(nil, "bash", "-c", script, "get", path, base64.StdEncoding.EncodeToString([]byte("observer:"+password)), text).Exits(0)
}

func TestPackagingCompose(t *testing.T) {
	testenv.WithDocker(t, func(docker *testenv.Docker) {
		p := project{T: t, docker: docker, source: checkout(t)}.with("compose.yaml", "GO_IMAGE="+testenv.GoImage, "EBB_API=true")
		testenv.Go(t, p.source, nil, "mod", "vendor")
		docker.ImportGo(p.source)
		p.single()
		p.with("compose.ha.yaml").replicated()
	})
}

func (p project) single() {
	p.compose("up --build --wait").AwaitBuild()
	p.compose("run --rm cli drain node-1").Exits(0).Says("node-1: complete")
	p.get("/events", "data:").Says(`"drained":1`)
	p.get("/v1/nodes/node-1/check", "safe").Says(`"safe":true`)
	p.isLockedDown()
	p.issuesLogins()
	p.survivesAKill("node-2", "coordinator", "bridge", "nats")
	p.compose("down").Exits(0)
	p.compose("up --wait").Exits(0)
	p.compose("run --rm cli check node-1").Exits(0)
	testenv.Await(p, "the history", func() bool { return p.completions() == 2 })
	p.triesRealClusters()
	p.compose("down --volumes").Exits(0)
}

func (p project) replicated() {
	p.compose("up --wait").AwaitBuild()
	equal(p, "the containers", len(strings.Fields(p.compose("ps -q").Exits(0).Stdout())), 17)
	// Each server is killed once, so the leader of each stream is killed at least once.
	for node, server := range map[string]string{"node-1": "nats", "node-2": "nats-2", "node-3": "nats-3"} {
		drain := p.compose("run --rm cli drain " + node).Says(node + ": started")
		p.compose("kill " + server).Exits(0)
		drain.Exits(0)
		p.compose("up --wait").Exits(0)
	}
	testenv.Await(p, "the history", func() bool { return p.completions() == 3 })
}

func (p project) survivesAKill(node string, containers ...string) {
	drain := p.compose("run --rm cli drain " + node).Says(node + ": started")
	p.compose("kill " + strings.Join(containers, " ")).Exits(0)
	p.compose("up --wait").Exits(0)
	drain.Exits(0).Says(node + ": complete")
}

func (p project) isLockedDown() {
	var containers []struct {
		Name       string
		Config     struct{ User string }
		HostConfig struct {
			ReadonlyRootfs bool
			RestartPolicy  struct{ Name string }
			PortBindings   map[string][]struct{ HostIP string }
		}
	}
	ids := strings.Fields(p.compose("ps -q").Exits(0).Stdout())
	testenv.Check(p, json.Unmarshal([]byte(p.docker.Run(nil, "docker", append([]string{"inspect"}, ids...)...).Exits(0).HideOutput().Stdout()), &containers))
	equal(p, "the containers", len(containers), 8)
	var addresses []string
	for _, c := range containers {
		if c.Config.User != "65532:65532" || !c.HostConfig.ReadonlyRootfs || c.HostConfig.RestartPolicy.Name != "unless-stopped" {
			p.Errorf("%+v", c)
		}
		for _, bindings := range c.HostConfig.PortBindings {
			addresses = append(addresses, bindings[0].HostIP)
		}
	}
	equal(p, "the addresses of the published ports", slices.Compact(addresses), []string{"127.0.0.1"})
	p.docker.Run(nil, "sh", "-c", "docker export $0 | tar -xO etc/ssl/certs/ca-certificates.crt", ids[0]).Exits(0).Says("BEGIN CERTIFICATE").HideOutput()

	password := strings.TrimSpace(p.compose("exec nats ebb password observer").Exits(0).Stdout())
	p.docker.Run(nil, testenv.Binary(), "status").Exits(1).Says("does not take the user and password")
	p.docker.Run([]string{"NATS_USER=observer", "NATS_PASSWORD=" + password}, testenv.Binary(), "check", "node-1").Exits(0)
	if strings.Contains(p.compose("logs").Exits(0).HideOutput().Stdout(), password) {
		p.Error("a password is in the logs")
	}
}

func (p project) issuesLogins() {
	file := filepath.Join(p.source, "node-1.creds")
	testenv.Check(p, os.WriteFile(file, []byte(p.compose("exec -T nats ebb credentials add --node node-1 --out -").Exits(0).HideOutput().Stdout()), 0o600))
	p.docker.Run(nil, testenv.Binary(), "check", "node-1", "--creds", file).Exits(0)
	p.compose("exec nats ebb credentials revoke --node node-1").Exits(0)
	p.docker.Run(nil, testenv.Binary(), "check", "node-1", "--creds", file).Exits(1).Says("does not take this login")
}

// triesRealClusters checks that the bridge tries to connect to the configured address. That is the container's own loopback, where nothing
// listens.
func (p project) triesRealClusters() {
	kubeconfig := filepath.Join(p.TempDir(), "config")
	testenv.Check(p, os.WriteFile(kubeconfig, []byte(`{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
		"clusters": [{"name": "c", "cluster": {"server": "http://127.0.0.1:6443"}}]}`), 0o600))
	testenv.Check(p, os.Chown(kubeconfig, 1234, 1234))
	nomad := p
	nomad.env = append(slices.Clone(p.env), "EBB_CLUSTER=nomad", "NOMAD_ADDR=http://127.0.0.1:4646")
	for says, real := range map[string]project{
		"cannot reach Nomad at http://127.0.0.1:4646":      nomad,
		"cannot reach Kubernetes at http://127.0.0.1:6443": p.with("compose.kubernetes.yaml", "KUBECONFIG="+kubeconfig, "KUBECONFIG_UID=1234"),
	} {
		real.compose("up -d bridge").Exits(0)
		real.compose("logs -f bridge").Says(says).Kill()
	}
	p.with("compose.nomad-tls.yaml", "NOMAD_KEY_UID=1", "NOMAD_CACERT=/a", "NOMAD_CLIENT_CERT=/b", "NOMAD_CLIENT_KEY=/c").
		compose("config bridge").Exits(0).Says("source: /c")
}
